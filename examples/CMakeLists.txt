foreach(name IN ITEMS 1_one_call 2_stream_order 3_own_engine)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE cuferry_development)
  cuferry_add_model_executable(${name}_on_model ${name}.cpp)
  add_test(NAME example.${name} COMMAND ${name}_on_model)
endforeach()

# It shows times, which only a GPU can give.
add_executable(4_small_copy_passes 4_small_copy_passes.cu)
target_link_libraries(4_small_copy_passes PRIVATE cuferry_development)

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
