/* GNU ld script: the libraries that `softverbs run` would preload. */
INPUT(softverbs-anchor.o -lsoftverbs-shim -lrdmacm -libverbs)
