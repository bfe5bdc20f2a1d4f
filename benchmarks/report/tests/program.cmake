# Runs PROGRAM, which must see no GPU, and checks its status and both of its outputs.

function(expect wanted_status wanted_out wanted_err)
  execute_process(COMMAND "${PROGRAM}" ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE out
                  ERROR_VARIABLE err)
  if(NOT status EQUAL wanted_status OR NOT out MATCHES "${wanted_out}"
     OR NOT err MATCHES "${wanted_err}")
    message(SEND_ERROR "'${ARGN}' ended with ${status}\nstdout: ${out}\nstderr: ${err}")
  endif()
endfunction()

expect(0 "^Usage: cuferry-report" "^$" --help)
expect(2 "^$" "^cuferry-report: unknown option '--fast'" --fast)
expect(1 "^$" "^cuferry-report: found no usable CUDA driver or device" --json)
