# Builds and runs a consumer outside the checkout. WAY is find_package, fetch or bare, LANGUAGE is
# CXX or CUDA, and STANDARD is 17 or 20.

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${work}" COMMAND_ERROR_IS_FATAL ANY)
endfunction()

execute_process(COMMAND mktemp -d OUTPUT_VARIABLE work OUTPUT_STRIP_TRAILING_WHITESPACE)
file(COPY "${CMAKE_CURRENT_LIST_DIR}/" DESTINATION "${work}/project")
# What the environment asks for would pass for a leak.
unset(ENV{CXXFLAGS})
unset(ENV{CUDAFLAGS})

set(flags -std=c++${STANDARD} -DSTANDARD=${STANDARD})
if(LANGUAGE STREQUAL CUDA)
  set(main kernels.cu)
  set(compiler "${TOOLKIT}/bin/nvcc")
  list(APPEND flags -Werror=all-warnings)
else()
  set(main host.cpp)
  set(compiler "${COMPILER}")
  list(APPEND flags -Wall -Wextra -Werror)
endif()

if(WAY STREQUAL bare)
  if(LANGUAGE STREQUAL CXX)
    set(toolkit -isystem ${TOOLKIT}/include -isystem ${TOOLKIT}/include/cccl -L${LIBRARIES}
                -lcudart_static -pthread -ldl -lrt)
  endif()
  run("${compiler}" ${flags} "-I${SOURCE}/include" project/${main} ${toolkit} -o consumer)
  run("${CMAKE_COMMAND}" -E env CUDA_VISIBLE_DEVICES=-1 ./consumer)
  file(REMOVE_RECURSE "${work}")
  return()
endif()

set(toolchain "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DCUDAToolkit_ROOT=${TOOLKIT}" -G "${GENERATOR}")
if(WAY STREQUAL fetch)
  foreach(part IN ITEMS CMakeLists.txt LICENSE cmake include)
    file(COPY "${SOURCE}/${part}" DESTINATION "${work}/origin")
  endforeach()
  run(git init --quiet --initial-branch main origin)
  run(git -C origin add .)
  run(git -C origin -c user.name=test -c user.email=test@example.invalid commit --quiet -m Test)
  set(from "-DFROM_GIT=file://${work}/origin")
else()
  run("${CMAKE_COMMAND}" -S "${SOURCE}" -B cuferry ${toolchain} -DCMAKE_INSTALL_MESSAGE=NEVER)
  run("${CMAKE_COMMAND}" --install cuferry --prefix "${work}/installed")
  file(REMOVE_RECURSE "${work}/cuferry")
  file(RENAME "${work}/installed" "${work}/moved")
  set(from "-DCMAKE_PREFIX_PATH=${work}/moved")
endif()

list(POP_FRONT flags standard_flag)
if(LANGUAGE STREQUAL CUDA AND CMAKE_VERSION VERSION_LESS 3.25.2)
  # It ignores CUDA_STANDARD 20.
  list(APPEND flags ${standard_flag})
endif()
list(JOIN flags " " joined)
run("${CMAKE_COMMAND}" -S project -B build ${toolchain} ${from} --no-warn-unused-cli
    -DLANGUAGE=${LANGUAGE} -DMAIN=${main} "-DCMAKE_${LANGUAGE}_COMPILER=${compiler}"
    -DCMAKE_${LANGUAGE}_STANDARD=${STANDARD} "-DCMAKE_${LANGUAGE}_FLAGS=${joined}"
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)

# Beyond its own flags and CMake's, the consumer's command may have only include paths.
file(READ "${work}/build/compile_commands.json" commands)
string(JSON command GET "${commands}" 0 command)
separate_arguments(leaked UNIX_COMMAND "${command}")
list(REMOVE_ITEM leaked ${flags})
list(FILTER leaked INCLUDE REGEX "^-")
list(FILTER leaked EXCLUDE REGEX
     "^-(I|isystem|std=|[cox]$|forward-unknown|-generate-code|-options-file)")
if(leaked)
  message(FATAL_ERROR "These flags leaked to the consumer: ${leaked}")
endif()

run("${CMAKE_COMMAND}" --build build)
run("${CMAKE_COMMAND}" -E env CUDA_VISIBLE_DEVICES=-1 build/consumer)
file(REMOVE_RECURSE "${work}")
