# Builds and runs a consumer outside the checkout. WAY is find_package, fetch, subdirectory or bare.
# LIBRARY is cuferry, compiled or shared. LANGUAGE is C, CXX or CUDA, and STANDARD is 99, 17 or 20.

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${work}" COMMAND_ERROR_IS_FATAL ANY)
endfunction()

execute_process(COMMAND mktemp -d OUTPUT_VARIABLE work OUTPUT_STRIP_TRAILING_WHITESPACE)
file(COPY "${CMAKE_CURRENT_LIST_DIR}/" DESTINATION "${work}/project")
# What the environment asks for would pass for a leak.
unset(ENV{CXXFLAGS})
unset(ENV{CUDAFLAGS})
unset(ENV{CFLAGS})

set(flags -std=c++${STANDARD} -DSTANDARD=${STANDARD})
if(LANGUAGE STREQUAL CUDA)
  set(main kernels.cu)
  set(compiler "${TOOLKIT}/bin/nvcc")
  list(APPEND flags -Werror=all-warnings)
elseif(LANGUAGE STREQUAL C)
  set(main plain.c)
  set(compiler "${C_COMPILER}")
  set(flags -std=c${STANDARD} -Wall -Wextra -Wpedantic -Werror)
else()
  set(main host.cpp)
  set(compiler "${COMPILER}")
  list(APPEND flags -Wall -Wextra -Werror)
endif()

if(WAY STREQUAL bare)
  set(includes "-I${SOURCE}/include" -isystem ${TOOLKIT}/include -isystem ${TOOLKIT}/include/cccl)
  if(LIBRARY STREQUAL compiled)
    file(WRITE "${work}/cuferry.cpp" "#include <cuferry/src.hpp>\n")
    run("${COMPILER}" -std=c++17 ${includes} -c cuferry.cpp)
    set(library -DCUFERRY_SEPARATE_COMPILATION cuferry.o -lstdc++)
  endif()
  run("${compiler}" ${flags} ${includes} project/${main} ${library} -L${LIBRARIES} -lcudart_static
      -pthread -ldl -lrt -o consumer)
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
elseif(WAY STREQUAL subdirectory)
  set(from "-DFROM_FOLDER=${SOURCE}")
else()
  # The shared library takes long to build, so it comes from the build that runs this test.
  if(NOT LIBRARY STREQUAL shared)
    set(BUILT cuferry)
    run("${CMAKE_COMMAND}" -S "${SOURCE}" -B cuferry ${toolchain} -DCMAKE_INSTALL_MESSAGE=NEVER)
  endif()
  run("${CMAKE_COMMAND}" --install "${BUILT}" --prefix "${work}/installed")
  file(REMOVE_RECURSE "${work}/cuferry")
  file(RENAME "${work}/installed" "${work}/moved")
  set(from "-DCMAKE_PREFIX_PATH=${work}/moved")
endif()

string(COMPARE EQUAL ${LIBRARY} shared is_shared)
list(POP_FRONT flags standard_flag)
if(LANGUAGE STREQUAL CUDA AND CMAKE_VERSION VERSION_LESS 3.25.2)
  # It ignores CUDA_STANDARD 20.
  list(APPEND flags ${standard_flag})
endif()
list(JOIN flags " " joined)
run("${CMAKE_COMMAND}" -S project -B build ${toolchain} ${from} --no-warn-unused-cli
    -DLIBRARY=${LIBRARY} -DCUFERRY_BUILD_SHARED=${is_shared}
    -DLANGUAGE=${LANGUAGE} -DMAIN=${main} "-DCMAKE_${LANGUAGE}_COMPILER=${compiler}"
    -DCMAKE_${LANGUAGE}_STANDARD=${STANDARD} "-DCMAKE_${LANGUAGE}_FLAGS=${joined}"
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)

# Beyond its own flags and CMake's, the consumer's command may have only include paths and the mode.
file(READ "${work}/build/compile_commands.json" commands)
string(REGEX MATCH "\"command\": \"([^\n]*/${main}[^\n]*)\"" _ "${commands}")
set(command "${CMAKE_MATCH_1}")
if(NOT command)
  message(FATAL_ERROR "Found no command that compiles ${main}")
endif()
if(NOT LIBRARY STREQUAL cuferry)
  list(APPEND flags -DCUFERRY_SEPARATE_COMPILATION)
endif()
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
