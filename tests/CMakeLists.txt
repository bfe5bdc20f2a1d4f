cuferry_require(Catch2 3.4 catch2=3.5.4 https://github.com/catchorg/Catch2.git v3.5.4)

# Each name is a file of test cases. Those in api/ run both on the model and on a GPU.
set(api at_once bad_input batch c_api caller_state capture chunks compression deadlock engine file file_async file_errors
        file_locks file_order file_replace graph indexed kept_plan kernel large memcpy memory_kinds ordering pinned_memory
        pinned_pool policy pool_bounds random range report reset reshape scheduling scoped_pin soak strided transfer)
set(faults compressed_buffer contention default_streams disk failure libraries machine pool shapes sms timing)
set(unit cpu_budget host_copier job_queue ledger line_copy numa numbers overlap plan route strides system warm_pages
         windows worker_placement)
foreach(folder IN ITEMS api faults unit)
  list(TRANSFORM ${folder} REPLACE ".+" "${folder}/\\0_test.cpp" OUTPUT_VARIABLE ${folder}_sources)
endforeach()

add_library(cuferry_api_tests OBJECT ${api_sources} api/per_thread_unit.cpp)
set_source_files_properties(api/per_thread_unit.cpp faults/scarcity.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(cuferry_api_tests PUBLIC cuferry_support Catch2::Catch2)

add_library(cuferry_model_harness OBJECT every_call.cpp model_main.cpp)
target_link_libraries(cuferry_model_harness PUBLIC cuferry_model cuferry_support Catch2::Catch2)

cuferry_add_model_executable(model_tests api/convert_test.cpp ${faults_sources} ${unit_sources})
target_link_libraries(model_tests PRIVATE cuferry_api_tests cuferry_model_harness)
# faults/disk_test.cpp stands between cuferry and these calls.
target_link_options(model_tests PRIVATE
                    LINKER:--wrap=pread,--wrap=pwrite,--wrap=fsync,--wrap=openat,--wrap=renameat
                    LINKER:--wrap=fstatfs)

# It replaces operator new, and so is a program of its own.
cuferry_add_model_executable(model_scarcity faults/scarcity.cpp faults/scarcity_test.cpp)
target_link_libraries(model_scarcity PRIVATE cuferry_model_harness)
target_link_options(model_scarcity PRIVATE LINKER:--wrap=mmap,--wrap=pthread_create)

# Only nvcc builds the real convert, so its cases are compiled twice.
list(APPEND api convert)
add_executable(gpu_tests gpu_main.cpp every_call_on_gpu.cu api/convert_on_gpu.cu api/thrust_test.cu
                         api/contexts_test.cpp api/virtual_memory_test.cpp)
target_link_libraries(gpu_tests PRIVATE cuferry_api_tests cuferry_support cuferry_support_kernels)

# Every test is a process with a time limit, so that a hang is a failure.
function(cuferry_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  if(name MATCHES "^gpu|large$")
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 4)
  endif()
endfunction()

# Catch2 3.4 exits with the number of failures, so four of them would look like a skip.
function(cuferry_add_catch_test name program topic)
  cuferry_add_test(${name} ${program} --abort --filenames-as-tags "[#${topic}_test]~[.]")
endfunction()

foreach(topic IN LISTS api faults unit)
  cuferry_add_catch_test(model.${topic} model_tests ${topic})
endforeach()
cuferry_add_catch_test(model.scarcity model_scarcity scarcity)
foreach(topic IN LISTS api ITEMS contexts thrust virtual_memory)
  cuferry_add_catch_test(gpu.${topic} gpu_tests ${topic})
endforeach()
cuferry_add_test(gpu.convert.all_pairs gpu_tests --abort "[all_pairs]")
cuferry_add_test(gpu.convert.large gpu_tests --abort "[large]")
set_tests_properties(model.large gpu.large gpu.convert.large PROPERTIES RESOURCE_LOCK memory)

# With one hardware queue and synchronous launches, a hidden dependency between streams hangs.
foreach(topic IN ITEMS deadlock random soak)
  cuferry_add_catch_test(gpu.${topic}.serialised gpu_tests ${topic})
  set_tests_properties(gpu.${topic}.serialised PROPERTIES ENVIRONMENT
                       "CUDA_DEVICE_MAX_CONNECTIONS=1;CUDA_LAUNCH_BLOCKING=1")
endforeach()

add_subdirectory(programs)
add_subdirectory(docs)

# Each way to get cuferry, each way to link it, and each language and standard, in a few mixes.
set(consumers find_package.cuferry.CUDA.20 fetch.cuferry.CXX.20 bare.cuferry.CXX.17
              find_package.compiled.CXX.17 fetch.compiled.CUDA.17 subdirectory.compiled.C.99
              bare.compiled.C.99)
if(TARGET cuferry::shared AND CUFERRY_INSTALL)
  list(APPEND consumers find_package.shared.C.99 find_package.shared.CXX.20)
endif()
foreach(consumer IN LISTS consumers)
  string(REGEX MATCH "(.+)\\.(.+)\\.(.+)\\.(.+)" _ ${consumer})
  cuferry_add_test(
    package.${consumer} ${CMAKE_COMMAND} -DWAY=${CMAKE_MATCH_1} -DLIBRARY=${CMAKE_MATCH_2}
    -DLANGUAGE=${CMAKE_MATCH_3} -DSTANDARD=${CMAKE_MATCH_4} -DSOURCE=${PROJECT_SOURCE_DIR}
    -DBUILT=${PROJECT_BINARY_DIR} -DCOMPILER=${CMAKE_CXX_COMPILER} -DC_COMPILER=${CMAKE_C_COMPILER}
    -DTOOLKIT=${CUDAToolkit_BIN_DIR}/.. -DLIBRARIES=${CUDAToolkit_LIBRARY_DIR}
    -DGENERATOR=${CMAKE_GENERATOR} -P ${CMAKE_CURRENT_SOURCE_DIR}/consumer/run.cmake)
endforeach()
