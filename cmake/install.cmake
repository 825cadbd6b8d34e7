# What `cmake --install` puts beside the command. Every file finds the others by relative paths, so that the prefix can
# be chosen at installation, and moved afterwards.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/TensorKiln)

install(TARGETS kiln_static kiln_shared EXPORT TensorKilnTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE NOTICE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tensorkiln)

install(EXPORT TensorKilnTargets NAMESPACE TensorKiln:: DESTINATION ${package_folder})
write_basic_package_version_file(TensorKilnConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/TensorKilnConfig.cmake ${PROJECT_BINARY_DIR}/TensorKilnConfigVersion.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" prefix_from_pkgconfig ${prefix_from_pkgconfig})
file(RELATIVE_PATH libraries_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH headers_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tensorkiln.pc.in tensorkiln.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tensorkiln.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
