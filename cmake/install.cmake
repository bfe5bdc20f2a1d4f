include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/cuferry")
write_basic_package_version_file(cuferry-config-version.cmake COMPATIBILITY SameMinorVersion
                                                              ARCH_INDEPENDENT)

install(DIRECTORY include/cuferry TYPE INCLUDE)
install(TARGETS cuferry EXPORT cuferry-targets)
install(EXPORT cuferry-targets NAMESPACE cuferry:: DESTINATION "${package_dir}")
install(FILES cmake/cuferry-config.cmake "${PROJECT_BINARY_DIR}/cuferry-config-version.cmake"
        DESTINATION "${package_dir}")
install(FILES LICENSE TYPE DOC)
