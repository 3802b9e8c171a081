# Installs the library, its public headers, the command and a package for find_package(kinglet).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# A static library does not contain the libraries that it calls, so the app's build has to find them again.
foreach(library IN LISTS linked_libraries)
  get_target_property(is_installed ${library} IMPORTED)
  if(NOT is_installed)
    install(CODE "message(FATAL_ERROR \"${library} was fetched, so an app could not find it. Install it and \
configure Kinglet again, or take Kinglet into the app with add_subdirectory.\")")
  endif()
  target_link_libraries(kinglet INTERFACE $<INSTALL_INTERFACE:$<LINK_ONLY:${library}>>)
endforeach()

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/kinglet")
install(TARGETS kinglet EXPORT kinglet INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/kinglet TYPE INCLUDE)
install(FILES LICENSE third_party/NOTICES.md TYPE DOC)
if(TARGET kinglet_cli)
  install(TARGETS kinglet_cli)
endif()

configure_file(cmake/kinglet-config.cmake.in package/kinglet-config.cmake @ONLY)
write_basic_package_version_file(package/kinglet-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT kinglet NAMESPACE kinglet:: FILE kinglet-targets.cmake DESTINATION "${package_folder}")
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" third_party/find DESTINATION "${package_folder}")
