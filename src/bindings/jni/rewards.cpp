// The JNI methods of kinglet.Native for reward models and best-of-N.
#include "bindings/jni/java.h"

using namespace kinglet::jni;

// With neither a path nor a descriptor, uses the model's own classifier head.
KINGLET_NATIVE(jlong, openReward, jlong id, jbyteArray path, jboolean has_descriptor, jint descriptor,
               jlong offset, jlong length) {
  return run(env, [&](Call& call) {
    const auto model = handle<kinglet_model>(id);
    kinglet_reward reward = {};
    if (has_descriptor != 0) {
      call.check(kinglet_reward_open_descriptor(model, descriptor, offset, length, &reward));
    } else {
      call.check(path != nullptr ? kinglet_reward_open(model, call.c_string(path), &reward)
                                 : kinglet_reward_from_model(model, &reward));
    }
    return static_cast<jlong>(reward.id);
  });
}

KINGLET_NATIVE(void, score, jlong reward, jobjectArray fields, jintArray call_counts, jobjectArray reply_list,
               jfloatArray out, jobject callback) {
  run(env, [&](Call& call) {
    const std::vector<kinglet_message> messages = call.messages(fields, call_counts);
    const std::vector<kinglet_text> replies = call.texts(reply_list);
    std::vector<float> scores(replies.size());
    call.check(kinglet_reward_score(handle<kinglet_reward>(reward), messages.data(), messages.size(),
                                    replies.data(), replies.size(), Call::progress,
                                    call.context_for(callback), scores.data()));
    env->SetFloatArrayRegion(out, 0, static_cast<jsize>(scores.size()), scores.data());
  });
}

// `out` gets each candidate's score and finish reason. The first field has all their log-probabilities.
KINGLET_NATIVE(jobjectArray, bestOf, jlong chat, jbyteArray text, jint count, jlong reward,
               jobjectArray names, jdoubleArray values, jlong seed, jobjectArray stops, jbyteArray schema,
               jdoubleArray biases, jfloatArray out, jobject callback) {
  return run(env, [&](Call& call) {
    const kinglet_reply_options options = call.reply_options(names, values, seed, stops, schema, biases);
    const kinglet_text message = call.text(text);
    const kinglet_candidate* candidates = nullptr;
    call.check(kinglet_chat_best_of(handle<kinglet_chat>(chat), message.data, message.size, count,
                                    handle<kinglet_reward>(reward), &options, Call::progress,
                                    call.context_for(callback), &candidates));
    std::vector<kinglet_message> messages;
    std::vector<float> results;
    std::string logprobs;
    for (const kinglet_candidate& candidate : std::span(candidates, count)) {
      messages.push_back(*candidate.message);
      append_logprobs(candidate.logprobs, candidate.logprob_count, logprobs);
      results.insert(results.end(), {candidate.score, static_cast<float>(candidate.finish_reason)});
    }
    env->SetFloatArrayRegion(out, 0, static_cast<jsize>(results.size()), results.data());
    call.check();
    const std::string_view first = logprobs;
    return call.fields(messages, {&first, 1});
  });
}

KINGLET_NATIVE(void, keep, jlong chat, jobjectArray fields, jintArray call_counts) {
  run(env, [&](Call& call) {
    call.check(kinglet_chat_keep(handle<kinglet_chat>(chat), &call.messages(fields, call_counts).at(0)));
  });
}
