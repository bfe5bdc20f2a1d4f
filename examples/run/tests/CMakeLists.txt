find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

add_library(stand_in_driver SHARED stand_in_driver.cpp)
target_include_directories(stand_in_driver PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(stand_in_driver PRIVATE cuferry_model cuferry_development)
target_link_options(stand_in_driver PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(
  stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CUDA_RUNTIME_LIBRARY None
                             LIBRARY_OUTPUT_DIRECTORY stand_in)

add_library(run_scenarios OBJECT every_call.cpp scenarios.cpp)
target_link_libraries(run_scenarios PUBLIC cuferry_support)
add_executable(model_run_scenarios)
target_link_libraries(model_run_scenarios PRIVATE run_scenarios cuferry_support stand_in_driver)
set_target_properties(model_run_scenarios PROPERTIES CUDA_RUNTIME_LIBRARY None)
add_executable(gpu_run_scenarios)
target_link_libraries(gpu_run_scenarios PRIVATE run_scenarios cuferry_support CUDA::cuda_driver)
# The toolkit's stub of the driver must not be found at run time.
set_target_properties(gpu_run_scenarios PROPERTIES SKIP_BUILD_RPATH ON)

function(cuferry_add_test_library name source)
  add_library(${name} MODULE ${source}.c)
  target_link_libraries(${name} PRIVATE CUDA::toolkit Threads::Threads cuferry_warnings ${ARGN})
  # It gets whichever driver the program has loaded.
  set_target_properties(${name} PROPERTIES SKIP_BUILD_RPATH ON)
endfunction()

cuferry_add_test_library(copying_library copying_library CUDA::cuda_driver)
cuferry_add_test_library(interposer interposer)
cuferry_add_test_library(own_names own_names)
cuferry_add_test_library(bound_lazily linked_library CUDA::cuda_driver -Wl,-z,lazy)
cuferry_add_test_library(bound_at_once linked_library CUDA::cuda_driver -Wl,-z,now,-z,relro)

function(cuferry_add_run_test name script on)
  cuferry_add_test(${name} ${Python3_EXECUTABLE} -B "${CMAKE_CURRENT_SOURCE_DIR}/${script}")
  set_property(
    TEST ${name}
    PROPERTY ENVIRONMENT
             LAUNCHER=$<TARGET_FILE:cuferry-run>
             SCENARIOS=$<TARGET_FILE:${on}_run_scenarios>
             LIBRARIES=$<TARGET_FILE_DIR:interposer>
             ${ARGN})
endfunction()

cuferry_add_run_test(model.run test_copies.py model STAND_IN=$<TARGET_FILE:stand_in_driver>)
cuferry_add_run_test(gpu.run test_copies.py gpu)
cuferry_add_run_test(package.run test_launcher.py model C_COMPILER=${CMAKE_C_COMPILER}
                     CMAKE=${CMAKE_COMMAND} BUILD_FOLDER=${PROJECT_BINARY_DIR})
