#include "bindings/jni/java.h"

#include <algorithm>

#include "base/option_table.h"

namespace kinglet::jni {
namespace {

struct PendingJavaException {};

constexpr std::size_t kMaxChunkBytes = 1 << 16;

}  // namespace

void Call::check(kinglet_status status) const {
  if (env_->ExceptionCheck()) throw PendingJavaException();
  if (status != KINGLET_OK) raise(status, kinglet_last_error());
}

void Call::raise(kinglet_status status, std::string_view message) const {
  jbyteArray text = bytes(message);
  jclass type = env_->FindClass("kinglet/KingletException");
  check();
  jmethodID constructor = env_->GetMethodID(type, "<init>", "(I[B)V");
  check();
  jobject exception = env_->NewObject(type, constructor, status, text);
  check();
  env_->Throw(static_cast<jthrowable>(exception));
  throw PendingJavaException();
}

// Any exception that is not Java's is a failed allocation.
void Call::throw_to_java() const noexcept {
  try {
    check();
    raise(KINGLET_OUT_OF_MEMORY, "out of memory");
  } catch (...) {  // the Java exception is pending
  }
}

kinglet_text Call::text(jbyteArray bytes) {
  if (bytes == nullptr) return {};
  const jsize size = env_->GetArrayLength(bytes);
  std::string& copy = texts_.emplace_back(size, '\0');
  env_->GetByteArrayRegion(bytes, 0, size, reinterpret_cast<jbyte*>(copy.data()));
  check();
  return {copy.c_str(), copy.size()};
}

const char* Call::c_string(kinglet_text text) const {
  if (std::count(text.data, text.data + text.size, '\0') > 0)
    raise(KINGLET_INVALID_ARGUMENT, "a path, a name or a schema cannot hold a NUL");
  return text.data;
}

const char* Call::c_string(jbyteArray bytes) { return c_string(text(bytes)); }

std::vector<kinglet_text> Call::texts(jobjectArray arrays) {
  std::vector<kinglet_text> list(env_->GetArrayLength(arrays));
  for (jsize index = 0; index < std::ssize(list); ++index) {
    jobject item = env_->GetObjectArrayElement(arrays, index);
    check();
    list[index] = text(static_cast<jbyteArray>(item));
    env_->DeleteLocalRef(item);
  }
  return list;
}

// `for_each` calls its argument on each option of a struct, as the option table does.
template <class ForEach>
void Call::set_options(jobjectArray names, jdoubleArray values, const ForEach& for_each) {
  const std::vector<kinglet_text> keys = texts(names);
  const std::vector<double> numbers = reals(values);
  std::size_t found = 0;
  for_each([&]<class Option>(const OptionSpec& spec, Option& option) {
    for (std::size_t index = 0; index < keys.size(); ++index) {
      const std::string_view key(keys[index].data, keys[index].size);
      if constexpr (std::is_pointer_v<Option>) {
        const std::optional<std::string_view> given = text_in(key, spec);
        if (!given) continue;
        option = c_string(kinglet_text{given->data(), given->size()});
      } else {
        if (key != spec.name) continue;
        assign_option(option, numbers.at(index));
      }
      ++found;
    }
  });
  if (found != keys.size())
    raise(KINGLET_INVALID_ARGUMENT, "the Kotlin files name an option that this library lacks");
}

kinglet_reply_options Call::reply_options(jobjectArray names, jdoubleArray values, jlong seed,
                                          jobjectArray stops, jbyteArray schema, jdoubleArray biases) {
  kinglet_reply_options options = kinglet_default_reply_options();
  set_options(names, values, [&](const auto& visit) {
    for_each_reply_option(visit, options);
    for_each_text_option(visit, options);
    visit({"has_seed"}, options.has_seed);
    visit({"tool_choice"}, options.tool_choice);
  });
  stops_ = texts(stops);
  options.seed = static_cast<std::uint64_t>(seed);
  options.stops = stops_.data();
  options.stop_count = stops_.size();
  options.schema = c_string(schema);
  const std::vector<double> pairs = reals(biases);
  biases_.resize(pairs.size() / 2);
  for (std::size_t index = 0; index < biases_.size(); ++index)
    biases_[index] = {static_cast<std::int32_t>(pairs[2 * index]), static_cast<float>(pairs[2 * index + 1])};
  options.logit_bias = biases_.data();
  options.logit_bias_count = biases_.size();
  return options;
}

kinglet_sampling Call::sampling(jobjectArray names, jdoubleArray values) {
  kinglet_sampling options = kinglet_default_sampling();
  set_options(names, values, [&](const auto& visit) { for_each_sampling_option(visit, options); });
  return options;
}

std::vector<double> Call::reals(jdoubleArray array) const {
  std::vector<double> values(env_->GetArrayLength(array));
  env_->GetDoubleArrayRegion(array, 0, static_cast<jsize>(values.size()), values.data());
  check();
  return values;
}

std::vector<jint> Call::integers(jintArray array) const {
  std::vector<jint> list(env_->GetArrayLength(array));
  env_->GetIntArrayRegion(array, 0, static_cast<jsize>(list.size()), list.data());
  check();
  return list;
}

std::vector<kinglet_message> Call::messages(jobjectArray fields, jintArray call_counts) {
  const std::vector<kinglet_text> all = texts(fields);
  std::size_t at = 0;
  std::vector<kinglet_message> list;
  for (const jint count : integers(call_counts)) {
    list.push_back({sizeof(kinglet_message), c_string(all.at(at)), all.at(at + 1), all.at(at + 2), nullptr, 0,
                    c_string(all.at(at + 3))});
    std::vector<kinglet_tool_call>& calls = calls_.emplace_back();
    for (at += 4; std::ssize(calls) < count; at += 3)
      calls.push_back({sizeof(kinglet_tool_call), c_string(all.at(at)), c_string(all.at(at + 1)),
                       c_string(all.at(at + 2))});
    list.back().tool_calls = calls.data();
    list.back().tool_call_count = calls.size();
  }
  return list;
}

std::vector<kinglet_scaled_adapter> Call::adapters(jlongArray ids, jfloatArray scales) const {
  std::vector<kinglet_scaled_adapter> list(env_->GetArrayLength(ids));
  for (jsize index = 0; index < std::ssize(list); ++index) {
    jlong id = 0;
    env_->GetLongArrayRegion(ids, index, 1, &id);
    check();
    list[index].adapter = handle<kinglet_adapter>(id);
    env_->GetFloatArrayRegion(scales, index, 1, &list[index].scale);
    check();
  }
  return list;
}

jbyteArray Call::bytes(std::string_view text) const {
  jbyteArray array = env_->NewByteArray(static_cast<jsize>(text.size()));
  check();
  env_->SetByteArrayRegion(array, 0, static_cast<jsize>(text.size()),
                           reinterpret_cast<const jbyte*>(text.data()));
  check();
  return array;
}

jobjectArray Call::arrays(std::span<const std::string_view> texts) const {
  jclass type = env_->FindClass("[B");
  check();
  jobjectArray list = env_->NewObjectArray(static_cast<jsize>(texts.size()), type, nullptr);
  check();
  for (jsize index = 0; index < std::ssize(texts); ++index) {
    jbyteArray item = bytes(texts[index]);
    env_->SetObjectArrayElement(list, index, item);
    check();
    env_->DeleteLocalRef(item);
  }
  return list;
}

jobjectArray Call::fields(std::span<const kinglet_message> messages,
                          std::span<const std::string_view> first) const {
  std::deque<std::string> counts;
  std::vector<std::string_view> all(first.begin(), first.end());
  for (const kinglet_message& message : messages) {
    all.insert(all.end(), {counts.emplace_back(std::to_string(message.tool_call_count)),
                           message.role,
                           {message.content.data, message.content.size},
                           {message.thinking.data, message.thinking.size},
                           message.tool_call_id});
    for (const kinglet_tool_call& one : std::span(message.tool_calls, message.tool_call_count))
      all.insert(all.end(), {one.name, one.arguments, one.id});
  }
  return arrays(all);
}

jdoubleArray Call::numbers(std::span<const double> values) const {
  jdoubleArray array = env_->NewDoubleArray(static_cast<jsize>(values.size()));
  check();
  env_->SetDoubleArrayRegion(array, 0, static_cast<jsize>(values.size()), values.data());
  check();
  return array;
}

void* Call::context_for(jobject callback) {
  callback_ = callback;
  return this;
}

jmethodID Call::method(const char* name, const char* signature) const {
  check();
  jclass type = env_->GetObjectClass(callback_);
  jmethodID found = env_->GetMethodID(type, name, signature);
  env_->DeleteLocalRef(type);
  check();
  return found;
}

// An exception from these callbacks ends Kinglet's call with an error.
bool Call::progress(void* context, double done) {
  const Call& call = *static_cast<Call*>(context);
  call.env_->CallVoidMethod(call.callback_, call.method("progress", "(D)V"), done);
  call.check();
  return true;
}

double Call::meter(void* context, int field) {
  const Call& call = *static_cast<Call*>(context);
  const double value = call.env_->CallDoubleMethod(call.callback_, call.method("meter", "(I)D"), field);
  call.check();
  return value;
}

bool Call::write(void* context, const void* bytes, std::size_t size) {
  const Call& call = *static_cast<Call*>(context);
  const std::string_view all(static_cast<const char*>(bytes), size);
  for (std::size_t at = 0; at < size; at += kMaxChunkBytes) {
    jbyteArray piece = call.bytes(all.substr(at, kMaxChunkBytes));
    call.env_->CallVoidMethod(call.callback_, call.method("write", "([B)V"), piece);
    call.check();
    call.env_->DeleteLocalRef(piece);
  }
  return true;
}

std::size_t Call::read(void* context, void* buffer, std::size_t size) {
  const Call& call = *static_cast<Call*>(context);
  jbyteArray piece = call.env_->NewByteArray(static_cast<jsize>(std::min(size, kMaxChunkBytes)));
  const jint count =
      std::max(call.env_->CallIntMethod(call.callback_, call.method("read", "([B)I"), piece), 0);
  call.check();
  call.env_->GetByteArrayRegion(piece, 0, count, static_cast<jbyte*>(buffer));
  call.check();
  call.env_->DeleteLocalRef(piece);
  return count;
}

}  // namespace kinglet::jni
