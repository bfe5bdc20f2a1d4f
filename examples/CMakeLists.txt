foreach(source IN ITEMS 1_one_call.cpp 2_stream_order.cpp 3_own_engine.cpp 5_kv_cache_offload.cpp
                        7_safetensors.cpp 10_from_c.c)
  cmake_path(GET source STEM name)
  add_library(${name}_code OBJECT ${source})
  target_link_libraries(${name}_code PUBLIC cuferry_development)
  add_executable(${name} $<TARGET_OBJECTS:${name}_code>)
  target_link_libraries(${name} PRIVATE cuferry_development)
  cuferry_add_model_executable(${name}_on_model $<TARGET_OBJECTS:${name}_code>)
  add_test(NAME example.${name} COMMAND ${name}_on_model)
endforeach()

if(TARGET cuferry::shared)
  add_executable(10_from_c_shared 10_from_c.c)
  target_link_libraries(10_from_c_shared PRIVATE cuferry::shared cuferry_warnings)
endif()

# It is skipped where Python lacks safetensors.
find_program(CUFERRY_PYTHON python3)
if(CUFERRY_PYTHON)
  add_test(NAME example.7_safetensors.python
           COMMAND ${CUFERRY_PYTHON} ${PROJECT_SOURCE_DIR}/tests/programs/check_safetensors.py
                   $<TARGET_FILE:7_safetensors_on_model>)
  set_tests_properties(example.7_safetensors.python PROPERTIES SKIP_RETURN_CODE 4)
endif()

# These show times or need nvcc, which takes a GPU.
foreach(source IN ITEMS 4_small_copy_passes.cu 6_halo_exchange.cu 8_shared_node.cpp 9_thrust.cu
                        12_embeddings.cu 13_layer_streaming.cu)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE cuferry_development)
endforeach()

add_executable(demo demo/rates.cpp)
target_link_libraries(demo PRIVATE cuferry_support)
cuferry_add_model_executable(demo_on_model demo/round_trip.cpp)
add_test(NAME example.demo COMMAND demo_on_model)

add_custom_target(
  run_demo
  COMMAND ${CMAKE_COMMAND} -DON_GPU=$<TARGET_FILE:demo> -DON_MODEL=$<TARGET_FILE:demo_on_model> -P
          ${CMAKE_CURRENT_SOURCE_DIR}/demo/run.cmake
  DEPENDS demo demo_on_model
  USES_TERMINAL)
