// JNI helpers that convert between Java values and the C API's. Text crosses as UTF-8 byte arrays, since
// JNI's modified UTF-8 encodes NUL and everything past U+FFFF differently.
#pragma once

#include <jni.h>

#include <deque>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kinglet/c.h"

#define KINGLET_NATIVE(Type, name, ...) \
  extern "C" JNIEXPORT Type JNICALL Java_kinglet_Native_##name(JNIEnv* env, jobject /*self*/, __VA_ARGS__)

namespace kinglet::jni {

inline double real(std::uint64_t number) { return static_cast<double>(number); }
inline double real(bool flag) { return flag ? 1 : 0; }

// Appends the count and then each entry: its token, log-probability, count of bytes, bytes and `top`. Numbers
// have 32 bits, in the machine's order.
void append_logprobs(const kinglet_logprob* logprobs, std::size_t count, std::string& out);

// The state of one JNI call. It owns the copies of arguments that it returns.
class Call {
 public:
  explicit Call(JNIEnv* env) : env_(env) {}

  // Throws if a Java exception is pending or `status` is an error. The app's exception takes precedence.
  void check(kinglet_status status = KINGLET_OK) const;
  // For a catch block: makes sure that a Java exception is pending.
  void throw_to_java() const noexcept;

  kinglet_text text(jbyteArray bytes);     // null stays null
  const char* c_string(jbyteArray bytes);  // null stays null; rejects a NUL
  std::vector<kinglet_text> texts(jobjectArray arrays);
  // `fields` has each message's role, content, thinking and call id, and then the name, arguments and id of
  // each of its calls.
  std::vector<kinglet_message> messages(jobjectArray fields, jintArray call_counts);
  std::vector<kinglet_scaled_adapter> adapters(jlongArray ids, jfloatArray scales) const;
  // `names` and `values` are the options that are set, by their names in the C structs.
  kinglet_reply_options reply_options(jobjectArray names, jdoubleArray values, jlong seed, jobjectArray stops,
                                      jbyteArray schema, jdoubleArray biases);  // each token, then its bias
  kinglet_sampling sampling(jobjectArray names, jdoubleArray values);
  std::vector<jint> integers(jintArray array) const;
  std::vector<double> reals(jdoubleArray array) const;
  const char* c_string(kinglet_text text) const;

  jbyteArray bytes(std::string_view text) const;
  jobjectArray arrays(std::span<const std::string_view> texts) const;
  // As messages() takes them, but each one's count of calls comes before its fields, in decimal.
  // `first` comes before them all.
  jobjectArray fields(std::span<const kinglet_message> messages,
                      std::span<const std::string_view> first = {}) const;
  jdoubleArray numbers(std::initializer_list<double> values) const {
    return numbers(std::span(values.begin(), values.size()));
  }
  jdoubleArray numbers(std::span<const double> values) const;

  // C callbacks that forward to kinglet.Native.Callback. Pass them context_for(callback) as their context.
  void* context_for(jobject callback);
  static bool progress(void* context, double done);
  static bool write(void* context, const void* bytes, std::size_t size);
  static std::size_t read(void* context, void* buffer, std::size_t size);
  static double meter(void* context, int field);

 private:
  template <class ForEach>
  void set_options(jobjectArray names, jdoubleArray values, const ForEach& for_each);

  [[noreturn]] void raise(kinglet_status status, std::string_view message) const;
  jmethodID method(const char* name, const char* signature) const;

  JNIEnv* env_;
  jobject callback_ = nullptr;
  std::deque<std::string> texts_;
  std::deque<std::vector<kinglet_tool_call>> calls_;
  std::vector<kinglet_text> stops_;
  std::vector<kinglet_logit_bias> biases_;
};

template <class Body>
auto run(JNIEnv* env, const Body& body) noexcept -> decltype(body(std::declval<Call&>())) {
  try {
    Call call(env);
    try {
      return body(call);
    } catch (...) {
      call.throw_to_java();
    }
  } catch (...) {  // constructing the Call ran out of memory
    if (jclass type = env->FindClass("java/lang/OutOfMemoryError")) env->ThrowNew(type, "in Kinglet");
  }
  return decltype(body(std::declval<Call&>()))();
}

template <class Handle>
Handle handle(jlong id) {
  return {static_cast<std::uint64_t>(id)};
}

template <class Output>
Output sized_struct() {
  Output output{};
  output.size = sizeof output;
  return output;
}

}  // namespace kinglet::jni
