# The same program through pkg-config:
#   PKG_CONFIG_PATH=PREFIX/lib/pkgconfig make && ./hello && ./hello-static
all: hello hello-static

hello: hello.c
	$(CC) -o $@ $< $(shell pkg-config --cflags --libs softverbs)

hello-static: hello.c
	$(CC) -static -o $@ $< $(shell pkg-config --static --cflags --libs softverbs)
