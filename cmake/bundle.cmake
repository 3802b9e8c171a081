# bundle/libkinglet.a: one object that holds Kinglet and all that it calls, but for the C and C++ libraries. Only
# Kinglet's own symbols stay visible, so an app may have other versions of the dependencies.
set(bundle_folder "${PROJECT_BINARY_DIR}/bundle")
set(bundle_archive "${bundle_folder}/libkinglet.a")
set(bundle_object "${bundle_folder}/kinglet.o")
set(bundle_symbols "${bundle_folder}/visible.txt")

# What reads files, writes prompts and keeps the books takes little of the time, and most of the space.
set(cold_patterns
    "adapter/(adapter_file|base_model|gguf_reader|mlx_reader|name_pattern|numbers|peft_.*|read_adapter|stack)"
    "base/(budget|cores|error|file|fork|heap|json)"
    "(bindings/c|device|models|text/jinja)/.*"
    "cache/(branch_cache|cache_file|footprint|geometry|hybrid_cache|planner)"
    "draft/(draft_file|shape)"
    "eval/.*"
    "format/(checkpoint|container|evaluation|hub_file|model_file|model_folder|named_tensors|safetensors.*|sampling_defaults)"
    "format/gguf/(dialect|file|model)"
    "graph/(front|plan)"
    "pack/(calibration_text|checkpoint_name|default_size|held_out_text|layerwise|mergeable|origin|outline|pack|plan|profiles|source|widths)"
    "pack/(careful/(compensation|front|recipe|sensitivity|text|work_folder)|distill/(distillation|student))"
    "runtime/(adapter|best_of|reward/.*|chat|conversation|engine|generation|ledger|memory_pool|model.*|open_.*)"
    "runtime/(reply.*|requested_repeats|saving|sequence(_cache|_memory|_shape)?|session|settings|state_file|tool_calls|transcript)"
    "text/(chat_template|extension|gguf_vocabulary|prompt_writer|split_pattern|text_stream)"
    "text/(folder_tokenizer|gguf_pre_tokenizers|marked_text|marker_escaper|reply_marks|template_.*|thinking_prompt)"
    "text/(tokenizer_(compiler|spec|tables)|schema/(grammar|keywords|schema_reader))"
    "train/(adapter_subject|checkpoint|corpus|placement|rendered_text|run|schedule|task_checksum|trainer|writing|reward/.*|vocabulary/.*)"
    "vocabulary/.*")
if(CMAKE_BUILD_TYPE STREQUAL "Release" OR CMAKE_CONFIGURATION_TYPES)
  foreach(pattern IN LISTS cold_patterns)
    get_target_property(cold_sources kinglet SOURCES)
    list(FILTER cold_sources INCLUDE REGEX "^src/${pattern}\\.cpp$")
    set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-Os>"
                                                           SKIP_PRECOMPILE_HEADERS ON)
  endforeach()
endif()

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
  set(join_objects
      COMMAND ${CMAKE_LINKER} -r --unique --whole-archive $<TARGET_FILE:kinglet> --no-whole-archive ${bundled_files}
              -o "${bundle_object}"
      COMMAND ${CMAKE_OBJCOPY} --remove-section=.group --wildcard "--keep-global-symbols=${bundle_symbols}"
              "${bundle_object}")
endif()

add_custom_command(OUTPUT "${bundle_archive}" ${join_objects}
                   COMMAND ${CMAKE_AR} rcs "${bundle_archive}" "${bundle_object}"
                   DEPENDS kinglet "${bundle_symbols}" ${bundled_files} VERBATIM)
add_custom_target(kinglet_bundle ALL DEPENDS "${bundle_archive}")
