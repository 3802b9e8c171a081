# Installs the library, its public headers, the command and a package for find_package(kinglet).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/kinglet")
install(DIRECTORY include/kinglet TYPE INCLUDE)
install(FILES LICENSE third_party/NOTICES.md TYPE DOC)
if(TARGET kinglet_cli)
  install(TARGETS kinglet_cli)
endif()
if(TARGET kinglet_jni)
  install(TARGETS kinglet_jni)
  install(DIRECTORY src/bindings/kotlin DESTINATION "${CMAKE_INSTALL_DATADIR}/kinglet")
endif()

if(KINGLET_BUNDLE)
  install(FILES "${bundle_archive}" TYPE LIB)
  configure_package_config_file(cmake/kinglet-bundle-config.cmake.in package/kinglet-config.cmake
                                INSTALL_DESTINATION "${package_folder}"
                                PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
else()
  # A static library does not contain the libraries that it calls, so the app's build has to find them again.
  foreach(library IN LISTS linked_libraries)
    get_target_property(is_installed ${library} IMPORTED)
    if(NOT is_installed)
      install(CODE "message(FATAL_ERROR \"${library} was fetched, so an app could not find it. Configure Kinglet \
with -DKINGLET_BUNDLE=ON, which takes it inside.\")")
    endif()
    target_link_libraries(kinglet INTERFACE $<INSTALL_INTERFACE:$<LINK_ONLY:${library}>>)
  endforeach()
  install(TARGETS kinglet EXPORT kinglet INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
  configure_file(cmake/kinglet-config.cmake.in package/kinglet-config.cmake @ONLY)
  install(EXPORT kinglet NAMESPACE kinglet:: FILE kinglet-targets.cmake DESTINATION "${package_folder}")
  install(DIRECTORY third_party/find DESTINATION "${package_folder}")
endif()

write_basic_package_version_file(package/kinglet-config-version.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${package_folder}")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME "${CMAKE_SYSTEM_NAME}-${kinglet_processor}")
  include(CPack)
endif()
