# cuferry-run: a launcher, the library that it preloads, and the engine library which that loads.

# The launcher finds the libraries relative to itself, so the build tree has the installed layout.
set(libraries "${CMAKE_INSTALL_LIBEXECDIR}/cuferry")
file(RELATIVE_PATH to_libraries "${CMAKE_INSTALL_FULL_BINDIR}"
     "${CMAKE_INSTALL_FULL_LIBEXECDIR}/cuferry")
set(launcher_folder "${CMAKE_CURRENT_BINARY_DIR}/$<CONFIG>/bin")

add_executable(cuferry-run launcher.cpp)
target_compile_definitions(
  cuferry-run PRIVATE "PRELOADED_LIBRARY=\"${to_libraries}/$<TARGET_FILE_NAME:cuferry_run_preload>\"")
add_dependencies(cuferry-run cuferry_run_preload cuferry_run_engine)

add_library(cuferry_run_preload MODULE preload/dlsym.cpp preload/driver_calls.cpp
                                       preload/engine_loader.cpp preload/hook.cpp
                                       preload/linked_calls.cpp)
target_compile_definitions(cuferry_run_preload
                           PRIVATE "ENGINE_LIBRARY=\"$<TARGET_FILE_NAME:cuferry_run_engine>\"")
target_compile_options(cuferry_run_preload PRIVATE -fno-exceptions -fno-rtti)

add_library(
  cuferry_run_engine MODULE
  engine/decision.cpp engine/driver.cpp engine/huge_pages.cpp engine/report.cpp engine/runtime.cpp
  engine/start.cpp engine/takeover.cpp engine/totals.cpp)
target_link_libraries(cuferry_run_engine PRIVATE cuferry::compiled)

function(cuferry_run_library target name exports)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${target}.map")
  file(CONFIGURE OUTPUT "${script}" CONTENT "{ global: ${exports}; local: *; };\n")
  # Binding a symbol later could need the loader's lock, which a copying thread may hold.
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script},-z,now,-z,defs")
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY
                                             "${launcher_folder}/${to_libraries}")
endfunction()
cuferry_run_library(cuferry_run_preload cuferry-run dlsym)
cuferry_run_library(cuferry_run_engine cuferry-run-engine cuferry_run_start)

set(parts cuferry-run cuferry_run_preload cuferry_run_engine)
set_target_properties(${parts} PROPERTIES CUDA_RUNTIME_LIBRARY None
                                          RUNTIME_OUTPUT_DIRECTORY "${launcher_folder}")
foreach(part IN LISTS parts)
  target_link_libraries(${part} PRIVATE cuferry::cuferry $<TARGET_NAME_IF_EXISTS:cuferry_warnings>)
  # The program may bring a libstdc++ that is older than ours, or need one that is newer.
  target_link_options(${part} PRIVATE -static-libstdc++ LINKER:--as-needed)
endforeach()

install(TARGETS ${parts} LIBRARY DESTINATION "${libraries}" COMPONENT run RUNTIME COMPONENT run)

if(CUFERRY_BUILD_BENCHMARKS)
  add_executable(plain_cuda benchmark/plain_cuda.cpp)
  target_link_libraries(plain_cuda PRIVATE CUDA::cudart_static cuferry_warnings)
  find_program(CUFERRY_PYTHON python3)
  add_custom_target(
    compare_unchanged_programs
    COMMAND ${CUFERRY_PYTHON} "${CMAKE_CURRENT_SOURCE_DIR}/benchmark/compare.py"
            $<TARGET_FILE:cuferry-run> $<TARGET_FILE:plain_cuda>
    USES_TERMINAL)
endif()
if(CUFERRY_BUILD_TESTS)
  add_subdirectory(tests)
endif()
