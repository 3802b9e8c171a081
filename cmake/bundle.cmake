# bundle/libkinglet.a: one object that holds Kinglet and all that it calls, but for the C and C++ libraries. Only
# Kinglet's own symbols stay visible, so an app may have other versions of the dependencies.
set(bundle_folder "${PROJECT_BINARY_DIR}/bundle")
set(bundle_archive "${bundle_folder}/libkinglet.a")
set(bundle_object "${bundle_folder}/kinglet.o")
set(bundle_symbols "${bundle_folder}/visible.txt")

set(bundled_files "")
foreach(library PCRE2::8BIT utf8proc::utf8proc xxHash::xxhash)
  get_target_property(type ${library} TYPE)
  if(type STREQUAL "SHARED_LIBRARY")
    message(FATAL_ERROR "KINGLET_BUNDLE needs a static ${library}, but the one that was found is shared")
  endif()
  list(APPEND bundled_files "$<TARGET_FILE:${library}>")
endforeach()

if(APPLE)
  file(CONFIGURE OUTPUT "${bundle_symbols}" CONTENT "_kinglet_*\n__ZN7kinglet*\n__ZNK7kinglet*\n")
  set(target_flags ${CMAKE_OSX_ARCHITECTURES})
  list(TRANSFORM target_flags PREPEND "-arch;")
  if(CMAKE_OSX_SYSROOT)
    list(APPEND target_flags -isysroot "${CMAKE_OSX_SYSROOT}")
  endif()
  set(system MACOSX)
  if(IOS)
    set(system IPHONEOS)
  endif()
  set(join_objects
      COMMAND ${CMAKE_COMMAND} -E env ${system}_DEPLOYMENT_TARGET=${CMAKE_OSX_DEPLOYMENT_TARGET} ${CMAKE_CXX_COMPILER}
              -r -nostdlib ${target_flags} -force_load $<TARGET_FILE:kinglet>
              ${bundled_files} -exported_symbols_list "${bundle_symbols}" -o "${bundle_object}")
else()
  file(CONFIGURE OUTPUT "${bundle_symbols}" CONTENT "kinglet_*\n_ZN7kinglet*\n_ZNK7kinglet*\n")
  # The app's linker would drop a group that it has a copy of, and with it what is now local in there.
  # Without --unique, each file's copy of a local function would join one section, which is kept or dropped whole.
  # .llvm.lto is the bitcode that size.cmake adds for the JNI library.
  set(join_objects
      COMMAND ${CMAKE_LINKER} -r --unique --whole-archive $<TARGET_FILE:kinglet> --no-whole-archive ${bundled_files}
              -o "${bundle_object}"
      COMMAND ${CMAKE_OBJCOPY} --remove-section=.group --remove-section=.llvm.lto --wildcard
              "--keep-global-symbols=${bundle_symbols}" "${bundle_object}")
endif()

add_custom_command(OUTPUT "${bundle_archive}" ${join_objects}
                   COMMAND ${CMAKE_AR} rcs "${bundle_archive}" "${bundle_object}"
                   DEPENDS kinglet "${bundle_symbols}" ${bundled_files} VERBATIM)
add_custom_target(kinglet_bundle ALL DEPENDS "${bundle_archive}")
