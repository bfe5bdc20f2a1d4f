include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/cuferry")
if(CUFERRY_BUILD_SHARED)
  install(TARGETS cuferry_shared EXPORT cuferry-targets)
else()
  set(any_architecture ARCH_INDEPENDENT)
endif()
write_basic_package_version_file(cuferry-config-version.cmake COMPATIBILITY SameMinorVersion
                                 ${any_architecture})

install(DIRECTORY include/cuferry TYPE INCLUDE)
install(TARGETS cuferry EXPORT cuferry-targets)
install(EXPORT cuferry-targets NAMESPACE cuferry:: DESTINATION "${package_dir}")
install(FILES cmake/cuferry-config.cmake cmake/cuferry-compiled.cmake
              "${PROJECT_BINARY_DIR}/cuferry-config-version.cmake" DESTINATION "${package_dir}")
install(FILES LICENSE TYPE DOC)
