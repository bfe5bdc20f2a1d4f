# Runs `PROGRAM WAY` as often as the environment's CUFERRY_EXIT_RUNS says, or else RUNS times. Each
# run must end with status 0 and an empty stderr.

if(DEFINED ENV{CUFERRY_EXIT_RUNS})
  set(RUNS $ENV{CUFERRY_EXIT_RUNS})
endif()
foreach(run RANGE 1 ${RUNS})
  execute_process(COMMAND "${PROGRAM}" ${WAY} TIMEOUT 60 RESULT_VARIABLE status
                  ERROR_VARIABLE complaints)
  if(status EQUAL 4)
    message("Skipped without a GPU")
    return()
  elseif(NOT status EQUAL 0 OR complaints)
    message(FATAL_ERROR "Run ${run} of ${RUNS} ended with ${status}: ${complaints}")
  endif()
endforeach()
