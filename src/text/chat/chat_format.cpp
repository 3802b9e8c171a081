#include "text/chat/chat_format.h"

#include <algorithm>

#include "text/chat/call_text.h"
#include "text/chat/chat_template.h"
#include "text/chat/tool_json.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::text {
namespace {

constexpr ThinkingFormat kThinkingFormats[] = {
    {"<|channel>", "<channel|>", "thought", "\n"},  // Gemma 4
    {"[THINK]", "[/THINK]"},                        // Ministral 3
};

bool mentions(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

class FormatDetector {
 public:
  FormatDetector(const ChatTemplate& chat_template, const Tokenizer& tokenizer)
      : template_(chat_template), tokenizer_(tokenizer) {}

  const ThinkingFormat* thinking() const {
    for (const ThinkingFormat& format : kThinkingFormats) {
      const auto has_opener = [&](std::string_view literal) { return mentions(literal, format.opener); };
      if (has_token(format.opener) && has_token(format.closer) &&
          std::ranges::any_of(template_.literals(), has_opener))
        return &format;
    }
    return &kDefaultThinkingFormat;
  }

  ChatFormat calls() const {
    const ToolCall call = {tool_.name, R"({"place": "a'b\"c\\d"})", "callprobe"};
    const std::string prompt = render({question_}, ChatTemplate::Ending::kGenerationPrompt);
    const std::string with_call =
        render({question_, {"assistant", {}, {}, {call}}}, ChatTemplate::Ending::kClosed);
    const bool lists_tools = mentions(prompt, tool_.name);
    // The default format is written verbatim, to match the KV cache, unless the template needs the ids.
    if (lists_tools && mentions(prompt, grammar::kDefaultCallFormat.opener) &&
        mentions(prompt, "\"arguments\""))
      return {.presents_tools = true, .renders_calls = mentions(with_call, call.id)};

    const bool shows_call = mentions(with_call, "a'b") || mentions(with_call, "a\\'b");
    for (const grammar::CallFormat& format : grammar::kCallFormats) {
      if (!has_tokens(format) || !(format.has_tools_field ? reads_tools_field() : lists_tools)) continue;
      ChatFormat found = {.calls = &format, .presents_tools = true, .renders_calls = shows_call};
      std::string expected = write_calls({&call, 1}, format).text;
      if (format.notation == grammar::Notation::kPython) {  // templates differ in how they quote
        expected.resize(expected.find('=') + 1);
        const std::size_t raw = with_call.find(R"(a'b"c\d)");
        if (raw != std::string::npos && raw > 0) found.unescaped_quote = with_call[raw - 1];
      }
      // The templates of Phi-4-mini and the first LFM2 render no calls, so there the tokens decide.
      if (shows_call ? mentions(with_call, expected) : format.is_list) return found;
    }
    return {};
  }

 private:
  bool has_token(std::string_view marker) const { return marker.empty() || added_token(marker, tokenizer_); }

  bool has_tokens(const grammar::CallFormat& format) const {
    return has_token(format.hidden) &&
           std::ranges::all_of(format.markers, [&](std::string_view marker) { return has_token(marker); });
  }

  bool reads_tools_field() const {
    const MarkedMessage system = {.role = "system", .tools = "Probetools"};
    return mentions(render({system, question_}, ChatTemplate::Ending::kGenerationPrompt), system.tools);
  }

  std::string render(std::initializer_list<MarkedMessage> chat, ChatTemplate::Ending ending) const {
    return if_template_allows([&] { return template_.render(std::span(chat), ending, setup_).text; })
        .value_or("");
  }

  const ChatTemplate& template_;
  const Tokenizer& tokenizer_;
  const Tool tool_ = {.name = "count_kinglets"};
  const MarkedMessage question_ = {"user", MarkedText().append_message("How many?")};
  const ChatTemplate::Setup setup_ = {tools_to_json({&tool_, 1})};
};

}  // namespace

ChatFormat detect_format(const ChatTemplate& chat_template, const Tokenizer& tokenizer) {
  const FormatDetector detector(chat_template, tokenizer);
  ChatFormat format = detector.calls();
  format.thinking = detector.thinking();
  return format;
}

std::optional<Token> added_token(std::string_view marker, const Tokenizer& tokenizer) {
  const std::vector<Tokenizer::AddedMatch> added = tokenizer.find_added(marker);
  if (added.size() != 1 || added[0].end - added[0].begin != marker.size()) return std::nullopt;
  return added[0].token;
}

}  // namespace kinglet::text
