#include "runtime/state_file.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "base/error.h"
#include "base/sampling_options.h"
#include "text/utf8.h"

namespace kinglet::runtime {
namespace {

static_assert(sizeof(StateSummary) == 48 && std::has_unique_object_representations_v<StateSummary>);

// Stored among the options. Replies that earlier releases saved lack it.
constexpr const char* kOwnFormatOption = "own_format";
constexpr const char* kLogitsSection = "reply.logits";

// Writer and Reader take the same calls, so that each record's fields are listed once.
class Writer {
 public:
  explicit Writer(format::ContainerWriter* file) : file_(file) {}  // null: it only counts

  template <class Number>
  void number(const Number& value) {
    put(std::as_bytes(std::span(&value, 1)));
  }
  void text(const std::string& text) {
    number(std::uint64_t{text.size()});
    put(std::as_bytes(std::span(text)));
  }
  template <class List, class Each>
  void list(const List& items, const Each& each) {
    number(std::uint64_t{items.size()});
    for (const auto& item : items) each(item);
  }

  template <class Number>
  void number(const std::optional<Number>& value) {
    number(value.value_or(Number()));
  }
  // By name, so that a new option needs no new version of the format.
  void options(const ReplyOptions& options, bool has_own_format) {
    std::vector<std::pair<std::string, double>> named;
    for_each_reply_option(
        [&](const OptionSpec& spec, const auto& option) {
          if (const std::optional<double> value = value_of(option)) named.emplace_back(spec.name, *value);
        },
        options);
    for_each_text_option(
        [&](const OptionSpec& spec, const std::string& option) {
          if (!option.empty()) named.emplace_back(spec.name + ('=' + option), 0);
        },
        options);
    if (has_own_format) named.emplace_back(kOwnFormatOption, 1);
    list(named, [&](const auto& option) {
      text(option.first);
      number(option.second);
    });
  }

  static std::uint32_t version() { return kStateFile.version; }
  std::uint64_t bytes() const { return bytes_; }

 private:
  void put(Bytes bytes) {
    if (file_ != nullptr) file_->append(bytes);
    bytes_ += bytes.size();
  }

  format::ContainerWriter* file_;
  std::uint64_t bytes_ = 0;
};

class Reader {
 public:
  Reader(const format::Container& file, std::string_view section)
      : file_(file), section_(section), rest_(file.checked(section)) {}

  template <class Number>
  void number(Number& value) {
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
  }
  void text(std::string& text) {
    const Bytes bytes = take(count());
    text.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  // The list grows as items are read, so a corrupt count cannot cause a large allocation.
  template <class List, class Each>
  void list(List& items, const Each& each) {
    for (std::uint64_t left = count(); left > 0; --left) each(items.emplace_back());
  }

  template <class Number>
  void number(std::optional<Number>& value) {
    number(value.emplace());
  }
  // A name from a later version is skipped: the rest of the reply matters more than that option.
  void options(ReplyOptions& options, bool& has_own_format) {
    for (std::uint64_t left = count(); left > 0; --left) {
      std::string name;
      double value = 0;
      text(name);
      number(value);
      if (name == kOwnFormatOption) has_own_format = true;
      for_each_reply_option(
          [&](const OptionSpec& spec, auto& option) {
            if (name != spec.name) return;
            require(spec.allows(value));
            assign_option(option, value);
          },
          options);
      for_each_text_option(
          [&](const OptionSpec& spec, std::string& option) {
            if (const std::optional<std::string_view> given = text_in(name, spec)) option = *given;
          },
          options);
    }
  }

  std::uint32_t version() const { return file_.version(); }
  void finish() const { require(rest_.empty()); }

 private:
  void require(bool valid) const {
    if (!valid) file_.fail_damaged(fmt::format("its section {} is malformed", section_));
  }
  std::uint64_t count() {
    std::uint64_t count = 0;
    number(count);
    return count;
  }
  Bytes take(std::uint64_t size) {
    require(size <= rest_.size());
    return std::exchange(rest_, rest_.subspan(size)).first(size);
  }

  const format::Container& file_;
  std::string_view section_;
  Bytes rest_;
};

template <class Fields, class Messages>
void transfer_messages(Fields& fields, Messages& messages) {
  fields.list(messages, [&](auto& message) {
    fields.text(message.role);
    fields.text(message.content);
    fields.text(message.thinking);
    fields.list(message.tool_calls, [&](auto& call) {
      fields.text(call.name);
      fields.text(call.arguments);
      if (fields.version() >= 2) fields.text(call.id);
    });
    if (fields.version() >= 2) fields.text(message.tool_call_id);
  });
}

template <class Fields, class Messages, class Date, class Tools>
void transfer_transcript(Fields& fields, Messages& messages, Date& date, Tools& tools) {
  transfer_messages(fields, messages);
  if (fields.version() < 2) return;
  fields.number(date);
  fields.list(tools, [&](auto& tool) {
    fields.text(tool.name);
    fields.text(tool.description);
    fields.text(tool.parameters);
  });
}

template <class Fields, class Reply>
void transfer_reply(Fields& fields, Reply& reply) {
  if (fields.version() >= 2) {
    fields.options(reply.options, reply.has_own_format);
  } else {
    fields.number(reply.options.temperature);
    fields.number(reply.options.top_k);
    fields.number(reply.options.top_p);
    fields.number(reply.options.min_p);
    fields.number(reply.options.repetition_penalty);
    fields.number(reply.options.max_tokens);
  }
  fields.number(reply.options.seed);
  fields.list(reply.options.stop, [&](auto& stop) { fields.text(stop); });
  fields.text(reply.options.schema);
  fields.number(reply.options.tool_choice);
  if (fields.version() < 2) fields.number(reply.options.pace);
  fields.list(reply.tools, [&](auto& tool) {
    fields.text(tool.name);
    fields.text(tool.parameters);
  });
  fields.number(reply.stats.prompt_tokens);
  fields.number(reply.stats.reused_tokens);
  fields.number(reply.stats.decoded_tokens);
  fields.number(reply.stats.prompt_seconds);
  fields.number(reply.stats.decode_seconds);
  fields.number(reply.stats.guessed_tokens);
  fields.number(reply.stats.accepted_tokens);
  fields.text(reply.shown);
  fields.text(reply.shown_thinking);
  fields.number(reply.history.kept);
  transfer_messages(fields, reply.history.added);
}

// A section of its own, which a reply without either lacks.
template <class Fields, class Reply>
void transfer_logits(Fields& fields, Reply& reply) {
  fields.list(reply.options.logit_bias, [&](auto& bias) { fields.number(bias); });
  const auto transfer = [&](auto& entry) {
    fields.number(entry.token);
    fields.number(entry.logprob);
    fields.text(entry.bytes);
  };
  fields.list(reply.logprobs, [&](auto& entry) {
    transfer(entry);
    fields.list(entry.top, transfer);
  });
}

template <class Number>
std::span<const Number> array_in(const format::Container& file, std::string_view section) {
  const Bytes bytes = file.checked(section);
  if (bytes.size() % sizeof(Number) != 0)
    file.fail_damaged(fmt::format("its section {} is malformed", section));
  return format::as_array<Number>(bytes);
}

bool is_well_formed(std::span<const Message> messages) {
  const Result<void> checked = guarded([&] { check_messages(messages); });
  if (!checked && checked.error().code() == ErrorCode::kOutOfMemory) unwrap(checked);
  return static_cast<bool>(checked);
}

bool is_well_formed(const PausedReply& reply, const SavedState& state) {
  if (!text::is_utf8(reply.shown) || !text::is_utf8(reply.shown_thinking)) return false;
  const HistoryEdit& history = reply.history;
  if (state.summary.is_chat == 0) return history.kept == 0 && history.added.empty();
  return history.kept <= state.messages.size() && !history.added.empty() &&
         history.added.back().role == "assistant" && is_well_formed(history.added);
}

void check(const format::Container& file, const SavedState& state) {
  const std::size_t size = state.tokens.size();
  if (size > kMaxTokens || state.summary.done > size)
    file.fail_damaged("its cache is longer than its tokens");
  // An idle chat needs no logits. Any other state with no pending tokens does.
  const bool all_run = size > 0 && state.summary.done == size;
  const bool reads_logits = all_run && (state.summary.is_chat == 0 || state.reply);
  if ((state.logits.empty() ? reads_logits : !all_run) || !tensor::all_finite(state.logits)) {
    file.fail_damaged("its logits are malformed");
  }
  if (state.date && !state.date->is_valid()) file.fail_damaged("its date is malformed");
  if (!is_well_formed(state.messages)) file.fail_damaged("one of its messages is malformed");
  if (state.reply && !is_well_formed(*state.reply, state)) file.fail_damaged("its reply is malformed");
}

}  // namespace

void write_state(format::ContainerWriter& file, const Conversation& conversation,
                 const std::optional<PausedReply>& reply) {
  const Sequence& sequence = conversation.sequence;
  const std::optional<Transcript>& transcript = conversation.transcript;
  const auto messages = transcript ? transcript->messages() : std::span<const Message>();
  const auto tools = transcript ? transcript->tools() : std::span<const Tool>();
  // Only a template that can print the date needs it stored.
  const bool has_date = transcript && sequence.engine().description().chat_template.value_or("").find(
                                          "strftime_now") != std::string::npos;
  const LocalTime date = has_date ? transcript->date() : LocalTime();
  Writer counter(nullptr);
  transfer_transcript(counter, messages, date, tools);
  if (reply) transfer_reply(counter, *reply);
  const bool has_logits = reply && !(reply->options.logit_bias.empty() && reply->logprobs.empty());
  if (has_logits) transfer_logits(counter, *reply);

  Writer fields(&file);
  file.begin("summary");
  fields.number(
      StateSummary{sequence.engine().identity(), sequence.engine().tokenizer_identity(),
                   counter.bytes() + sequence.tokens().size_bytes() + sequence.logits().size_bytes(),
                   static_cast<std::uint32_t>(sequence.done()), conversation.transcript.has_value(),
                   !sequence.cache().has_new_compression(), sequence.cache().identity(),
                   static_cast<std::uint64_t>(sequence.cache().virtual_done())});
  file.add("tokens", sequence.tokens());
  file.add("logits", sequence.logits());
  file.begin("messages");
  transfer_transcript(fields, messages, date, tools);
  if (!reply) return;
  file.begin("reply");
  transfer_reply(fields, *reply);
  if (!has_logits) return;
  file.begin(kLogitsSection);
  transfer_logits(fields, *reply);
}

SavedState read_state(const format::Container& file) {
  SavedState state;
  Reader summary(file, "summary");
  summary.number(state.summary);
  summary.finish();
  const bool has_tokens = state.summary.is_chat == 0 || file.is_intact("tokens");
  state.needs_rebuilding = !has_tokens || !file.is_intact("logits");
  if (has_tokens) {
    const std::span<const Token> tokens = array_in<Token>(file, "tokens");
    state.tokens.assign(tokens.begin(), tokens.end());
  }
  if (state.needs_rebuilding) {
    state.summary.done = 0;
  } else {
    state.logits = array_in<float>(file, "logits");
  }
  Reader messages(file, "messages");
  transfer_transcript(messages, state.messages, state.date, state.tools);
  messages.finish();
  if (state.date && state.date->seconds == 0) state.date.reset();
  if (file.contains("reply")) {
    Reader reply(file, "reply");
    // A reply resumes as it began, without the options that were added since it was saved.
    state.reply.emplace().options =
        with_defaults(ReplyOptions{.loop_guard = false, .spelling_check = false}, Sampling());
    transfer_reply(reply, *state.reply);
    reply.finish();
    if (file.contains(kLogitsSection)) {
      Reader logits(file, kLogitsSection);
      transfer_logits(logits, *state.reply);
      logits.finish();
    }
  }
  check(file, state);
  return state;
}

}  // namespace kinglet::runtime
