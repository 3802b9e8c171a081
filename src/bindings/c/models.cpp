// The C API for models, packing, benchmarks, adapters and drafts.
#include "bindings/c/arguments.h"
#include "device/speed.h"

using namespace kinglet;
using namespace kinglet::bindings;

kinglet_status kinglet_model_open(const char* path, const kinglet_model_options* options,
                                  kinglet_model* model) {
  return call(
      [&] { open(required(model, "model"), unwrap(Model::open(path_of(path), to_model_options(options)))); });
}

kinglet_status kinglet_model_open_descriptor(int descriptor, uint64_t offset, uint64_t length,
                                             const kinglet_model_options* options, kinglet_model* model) {
  return call([&] {
    open(required(model, "model"),
         unwrap(Model::open(descriptor, offset, length, to_model_options(options))));
  });
}

kinglet_status kinglet_model_close(kinglet_model model) { return close(model); }

kinglet_status kinglet_model_verify(kinglet_model model, kinglet_progress progress, void* context) {
  return call([&] { unwrap(find(model)->verify(to_progress(progress, context))); });
}

kinglet_status kinglet_model_get_info(kinglet_model model, kinglet_model_info* info) {
  return call([&] {
    const ModelInfo& impl = retain(find(model)->info());
    output(info, "info") = {sizeof *info,      impl.architecture.c_str(), impl.checkpoint.c_str(),
                            impl.bits.c_str(), impl.kernels.c_str(),      impl.file_bytes,
                            impl.parameters,   impl.trained_context,      impl.has_chat_template,
                            impl.tuned};
  });
}

kinglet_status kinglet_model_get_packing_kl(kinglet_model model, double* kl) {
  return call([&] { *required(kl, "kl") = find(model)->info().packing_kl.value_or(0); });
}

kinglet_status kinglet_model_get_sampling(kinglet_model model, kinglet_sampling* sampling) {
  return call([&] {
    const Sampling impl = find(model)->info().sampling;
    for_each_sampling_option([](const OptionSpec& /*field*/, auto& out, auto value) { out = value; },
                             output(sampling, "sampling"), impl);
  });
}

kinglet_status kinglet_model_tokenize(kinglet_model model, const char* text, size_t size,
                                      const int32_t** tokens, size_t* count) {
  return call([&] {
    required(count, "count");
    const std::vector<Token>& ids = retain(unwrap(find(model)->tokenize(view_of({text, size}, "the text"))));
    *required(tokens, "tokens") = ids.data();
    *count = ids.size();
  });
}

kinglet_status kinglet_score_text(kinglet_model model, const kinglet_chat_options* session, const char* text,
                                  size_t size, const kinglet_text* continuations, size_t count,
                                  kinglet_progress progress, void* context, kinglet_score* scores) {
  return call([&] {
    list_of(scores, count, "scores");
    Session impl = unwrap(Session::create(*find(model), to_chat_options(session).session));
    write_scores(
        unwrap(impl.score(view_of({text, size}, "the text"), to_texts(continuations, count, "continuations"),
                          to_progress(progress, context))),
        scores);
  });
}

kinglet_status kinglet_model_set_memory(kinglet_model model, uint64_t bytes) {
  return call([&] { unwrap(find(model)->set_memory(bytes)); });
}

kinglet_status kinglet_model_free_scratch(kinglet_model model) {
  return call([&] { unwrap(find(model)->free_scratch()); });
}

kinglet_status kinglet_estimate_memory(const char* path, const kinglet_model_options* model_options,
                                       const kinglet_chat_options* chat_options, kinglet_memory_use* use) {
  return call([&] {
    const MemoryUse impl = unwrap(Model::estimate_memory(path_of(path), to_model_options(model_options),
                                                         to_chat_options(chat_options).session));
    output(use, "use") = {sizeof *use, impl.mapped, impl.dirty, impl.least};
  });
}

kinglet_status kinglet_pack(const char* source, const char* output, const kinglet_pack_options* options,
                            kinglet_progress progress, void* context) {
  return call([&] {
    const kinglet_pack_options given = options_of(options, kinglet_default_pack_options());
    if (given.flags > KINGLET_PACK_NO_NGRAM_TABLE)
      fail(ErrorCode::kInvalidArgument, "the pack options have an unknown flag");
    PackOptions impl = {.threads = given.threads,
                        .progress = to_progress(progress, context),
                        .size = given.file_size,
                        .effort = static_cast<Effort>(given.effort),
                        .ngram_table = (given.flags & KINGLET_PACK_NO_NGRAM_TABLE) == 0};
    if (given.bits != nullptr) impl.bits = given.bits;
    if (given.chat_template != nullptr) impl.chat_template = given.chat_template;
    if (given.merge_adapter != nullptr) impl.merge_adapter = given.merge_adapter;
    const kinglet_sampling sampling = options_of(given.sampling, kinglet_default_sampling());
    for_each_sampling_option(kCopyIfSet, impl.sampling, sampling);
    unwrap(pack(path_of(source), path_of(output), impl));
  });
}

kinglet_status kinglet_benchmark(kinglet_model model, const kinglet_benchmark_options* options,
                                 kinglet_speed* speed) {
  return call([&] {
    kinglet_speed& out = output(speed, "speed");
    const kinglet_benchmark_options given = options_of(options, kinglet_default_benchmark_options());
    const device::Speed impl = device::measure_speed(
        *find(model),
        {.prompt = given.prompt, .generate = given.generate, .depth = given.depth, .runs = given.runs});
    out = {sizeof out, impl.prefill_tokens_per_s, impl.decode_tokens_per_s, impl.bytes_per_token};
  });
}

kinglet_status kinglet_adapter_open(kinglet_model model, const char* path, kinglet_adapter* adapter) {
  return call(
      [&] { open(required(adapter, "adapter"), unwrap(Adapter::open(*find(model), path_of(path)))); });
}

kinglet_status kinglet_adapter_open_descriptor(kinglet_model model, int descriptor, uint64_t offset,
                                               uint64_t length, kinglet_adapter* adapter) {
  return call([&] {
    open(required(adapter, "adapter"), unwrap(Adapter::open(*find(model), descriptor, offset, length)));
  });
}

kinglet_status kinglet_adapter_save(kinglet_adapter adapter, const char* path) {
  return call([&] { unwrap(find(adapter)->save(path_of(path))); });
}

kinglet_status kinglet_adapter_close(kinglet_adapter adapter) { return close(adapter); }

kinglet_status kinglet_draft_open(kinglet_model model, const char* path, kinglet_draft* draft) {
  return call(
      [&] { open(required(draft, "draft"), unwrap(SharedDraft::open(*find(model), path_of(path)))); });
}

kinglet_status kinglet_draft_open_descriptor(kinglet_model model, int descriptor, uint64_t offset,
                                             uint64_t length, kinglet_draft* draft) {
  return call([&] {
    open(required(draft, "draft"), unwrap(SharedDraft::open(*find(model), descriptor, offset, length)));
  });
}

kinglet_status kinglet_draft_close(kinglet_draft draft) { return close(draft); }
