// The JNI methods of kinglet.Native for training.
#include <utility>

#include "bindings/jni/java.h"

using namespace kinglet::jni;

namespace {

std::vector<kinglet_conversation> split_conversations(const std::vector<kinglet_message>& messages,
                                                      const std::vector<jint>& sizes) {
  std::vector<kinglet_conversation> chats;
  chats.reserve(sizes.size());
  const kinglet_message* next = messages.data();
  for (const jint size : sizes)
    chats.push_back({std::exchange(next, next + size), static_cast<std::size_t>(size)});
  return chats;
}

}  // namespace

KINGLET_NATIVE(jlong, createTrainer, jlong model, jobjectArray text_list, jobjectArray fields,
               jintArray call_counts, jintArray chat_sizes, jint rank, jint virtual_tokens,
               jbyteArray placement, jint batch_tokens, jint steps, jfloat learning_rate, jlong seed) {
  return run(env, [&](Call& call) {
    const std::vector<kinglet_text> texts = call.texts(text_list);
    const std::vector<kinglet_message> messages = call.messages(fields, call_counts);
    const std::vector<kinglet_conversation> chats = split_conversations(messages, call.integers(chat_sizes));
    const kinglet_trainer_options options = {
        sizeof options, texts.data(), texts.size(),   chats.data(),
        chats.size(),   rank,         virtual_tokens, call.c_string(placement),
        batch_tokens,   steps,        learning_rate,  static_cast<std::uint64_t>(seed)};
    kinglet_trainer trainer = {};
    call.check(kinglet_trainer_create(handle<kinglet_model>(model), &options, &trainer));
    return static_cast<jlong>(trainer.id);
  });
}

KINGLET_NATIVE(jlong, vocabularyTrainer, jlong model, jobjectArray text_list, jint tokens, jint start,
               jboolean input_only, jint steps, jfloat learning_rate, jlong seed, jobject callback) {
  return run(env, [&](Call& call) {
    const std::vector<kinglet_text> texts = call.texts(text_list);
    const kinglet_vocabulary_options options = {
        sizeof options, texts.data(),  texts.size(),
        tokens,         start,         input_only != 0,
        steps,          learning_rate, static_cast<std::uint64_t>(seed)};
    kinglet_trainer trainer = {};
    call.check(kinglet_trainer_for_vocabulary(handle<kinglet_model>(model), &options, Call::progress,
                                              call.context_for(callback), &trainer));
    return static_cast<jlong>(trainer.id);
  });
}

// For each pair, `reply_list` has the chosen and the rejected reply, and `margin_list` has a has-margin flag
// (1 or 0) and the margin.
KINGLET_NATIVE(jlong, rewardTrainer, jlong model, jobjectArray fields, jintArray call_counts,
               jintArray request_sizes, jobjectArray reply_list, jdoubleArray margin_list, jint layers,
               jint rank, jbyteArray placement, jint batch_tokens, jint steps, jfloat learning_rate,
               jlong seed) {
  return run(env, [&](Call& call) {
    const std::vector<kinglet_message> messages = call.messages(fields, call_counts);
    const std::vector<kinglet_text> replies = call.texts(reply_list);
    const std::vector<double> margins = call.reals(margin_list);
    std::vector<kinglet_preference> pairs;
    for (const kinglet_conversation request : split_conversations(messages, call.integers(request_sizes))) {
      const std::size_t at = 2 * pairs.size();
      pairs.push_back({sizeof(kinglet_preference), request, replies.at(at), replies.at(at + 1),
                       margins.at(at) != 0, static_cast<float>(margins.at(at + 1))});
    }
    const kinglet_reward_options options = {sizeof options, pairs.data(),
                                            pairs.size(),   layers,
                                            rank,           call.c_string(placement),
                                            batch_tokens,   steps,
                                            learning_rate,  static_cast<std::uint64_t>(seed)};
    kinglet_trainer trainer = {};
    call.check(kinglet_trainer_for_reward(handle<kinglet_model>(model), &options, &trainer));
    return static_cast<jlong>(trainer.id);
  });
}

KINGLET_NATIVE(jdoubleArray, step, jlong trainer, jobject callback) {
  return run(env, [&](Call& call) {
    auto status = sized_struct<kinglet_training_status>();
    call.check(kinglet_trainer_step(handle<kinglet_trainer>(trainer), Call::progress,
                                    call.context_for(callback), &status));
    return call.numbers({1.0 * status.steps, real(status.finished), real(status.tokens), status.passes,
                         status.loss, status.held_out_before, status.held_out_best});
  });
}

KINGLET_NATIVE(jdoubleArray, result, jlong trainer, jobject callback) {
  return run(env, [&](Call& call) {
    auto result = sized_struct<kinglet_trained_adapter>();
    call.check(kinglet_trainer_result(handle<kinglet_trainer>(trainer), Call::progress,
                                      call.context_for(callback), &result));
    return call.numbers(
        {real(result.adapter.id), result.held_out_before, result.held_out_after, real(result.improved)});
  });
}

KINGLET_NATIVE(jdoubleArray, write, jlong trainer, jbyteArray path, jobject callback) {
  return run(env, [&](Call& call) {
    auto result = sized_struct<kinglet_trained_file>();
    call.check(kinglet_trainer_write(handle<kinglet_trainer>(trainer), call.c_string(path), Call::progress,
                                     call.context_for(callback), &result));
    return call.numbers({result.held_out_before, result.held_out_after, real(result.improved)});
  });
}

KINGLET_NATIVE(void, pause, jlong trainer) {
  run(env, [&](const Call& call) { call.check(kinglet_trainer_pause(handle<kinglet_trainer>(trainer))); });
}

KINGLET_NATIVE(void, saveTrainer, jlong trainer, jbyteArray path) {
  run(env, [&](Call& call) {
    call.check(kinglet_trainer_save(handle<kinglet_trainer>(trainer), call.c_string(path)));
  });
}

KINGLET_NATIVE(void, restoreTrainer, jlong trainer, jbyteArray path) {
  run(env, [&](Call& call) {
    call.check(kinglet_trainer_restore(handle<kinglet_trainer>(trainer), call.c_string(path)));
  });
}
