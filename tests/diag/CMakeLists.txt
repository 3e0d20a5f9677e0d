sv_unit_test(diag_parsers SOURCES parsers_test.c LIBRARIES sv_diag)
