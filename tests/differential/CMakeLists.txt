# One seeded script of verbs calls, played on every path.
sv_program(differential_script SOURCES draw.c episodes.c failures.c links.c script.c tagged.c traffic.c transcript.c
  LIBRARIES api_harness)

# A sanitizer makes every episode several times slower.
if(SOFTVERBS_SANITIZE)
  set(episodes 150)
else()
  set(episodes 1000)
endif()
sv_script_test(differential_one_thread paths.sh ARGS one_thread ${episodes} 1 TIMEOUT 300)
sv_script_test(differential_two_threads paths.sh ARGS two_threads ${episodes} 2 TIMEOUT 300)
