# One seeded script of verbs calls, played on every path.
sv_program(differential_script SOURCES draw.c episodes.c failures.c links.c script.c tagged.c traffic.c transcript.c
  LIBRARIES api_harness)
