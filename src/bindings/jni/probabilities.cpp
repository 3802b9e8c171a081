// The JNI methods of kinglet.Native for log-probabilities, scoring and token ids.
#include "bindings/jni/java.h"

using namespace kinglet::jni;

void kinglet::jni::append_logprobs(const kinglet_logprob* logprobs, std::size_t count, std::string& out) {
  const auto append = [&](auto number) { out.append(reinterpret_cast<const char*>(&number), sizeof number); };
  append(static_cast<jint>(count));
  for (const kinglet_logprob& entry : std::span(logprobs, count)) {
    append(entry.token);
    append(entry.logprob);
    append(static_cast<jint>(entry.bytes.size));
    out.append(entry.bytes.data, entry.bytes.size);
    append_logprobs(entry.top, entry.top_count, out);
  }
}

KINGLET_NATIVE(jbyteArray, logprobs, jlong reply, jint first) {
  return run(env, [&](const Call& call) {
    const kinglet_logprob* logprobs = nullptr;
    std::size_t count = 0;
    call.check(kinglet_reply_get_logprobs(handle<kinglet_reply>(reply), first, &logprobs, &count));
    std::string out;
    append_logprobs(logprobs, count, out);
    return call.bytes(out);
  });
}

// `owner` is a chat, or else a model. Returns each score's three fields.
KINGLET_NATIVE(jdoubleArray, scoreTexts, jboolean is_chat, jlong owner, jbyteArray text, jobjectArray list,
               jobject callback) {
  return run(env, [&](Call& call) {
    const kinglet_text prompt = call.text(text);
    const std::vector<kinglet_text> texts = call.texts(list);
    std::vector<kinglet_score> scores(texts.size());
    void* const context = call.context_for(callback);
    call.check(is_chat != 0
                   ? kinglet_chat_score(handle<kinglet_chat>(owner), prompt.data, prompt.size, texts.data(),
                                        texts.size(), Call::progress, context, scores.data())
                   : kinglet_score_text(handle<kinglet_model>(owner), nullptr, prompt.data, prompt.size,
                                        texts.data(), texts.size(), Call::progress, context, scores.data()));
    std::vector<double> fields;
    for (const kinglet_score& score : scores) {
      for (const double field : {score.logprob, score.probability, 1.0 * score.tokens})
        fields.push_back(field);
    }
    return call.numbers(fields);
  });
}

KINGLET_NATIVE(jdoubleArray, tokenize, jlong model, jbyteArray text) {
  return run(env, [&](Call& call) {
    const kinglet_text given = call.text(text);
    const std::int32_t* tokens = nullptr;
    std::size_t count = 0;
    call.check(kinglet_model_tokenize(handle<kinglet_model>(model), given.data, given.size, &tokens, &count));
    return call.numbers(std::vector<double>(tokens, tokens + count));
  });
}
