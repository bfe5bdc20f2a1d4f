# Installs SOURCE from a plain configure, moves the install, and builds and runs the consumer on it.

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE "${WORK}")
set(toolchain "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DCUDAToolkit_ROOT=${TOOLKIT}" -G "${GENERATOR}")
run("${CMAKE_COMMAND}" -S "${SOURCE}" -B "${WORK}/cuferry" ${toolchain})
run("${CMAKE_COMMAND}" --install "${WORK}/cuferry" --prefix "${WORK}/installed")
file(RENAME "${WORK}/installed" "${WORK}/moved")
run("${CMAKE_COMMAND}" -S "${CMAKE_CURRENT_LIST_DIR}" -B "${WORK}/consumer" ${toolchain}
    "-DCMAKE_PREFIX_PATH=${WORK}/moved")
run("${CMAKE_COMMAND}" --build "${WORK}/consumer")
run("${CMAKE_COMMAND}" -E env CUDA_VISIBLE_DEVICES=-1 "${WORK}/consumer/consumer")
