// The table of tool-call formats. A row drives the grammar, the reader and the writer, so a format that uses
// one of these notations needs nothing else. docs/reference/tool-formats.md shows them.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace kinglet::text::grammar {

// How a call's arguments are written.
enum class Notation : std::uint8_t {
  kJson,    // {"k": "v"}
  kPython,  // (k="v")
  kGemma,   // {k:<|"|>v<|"|>}
  kXml,     // <parameter=k>\nv\n</parameter>\n</
};

// A call is: opener, before_name, the name, after_name, the arguments, after_arguments, closer.
struct CallFormat {
  // Its first byte occurs only once in it, and its last is not plain (see Matcher). So too for `quote`.
  std::string_view opener;
  std::string_view before_name{};
  std::string_view after_name{};
  std::string_view after_arguments{};
  std::string_view closer{};
  Notation notation = Notation::kJson;
  std::string_view quote{};      // around a string, which has no escapes
  std::string_view padding{};    // written after the opener and before the closer
  bool is_list = false;          // one opener and closer enclose all calls, as [call, call]
  bool is_whole_reply = false;   // the opener is ordinary text, so it counts only at the start; one call
  bool has_tools_field = false;  // the template reads the tools from the system message
  std::array<std::string_view, 3> markers{};  // added tokens that the model must have, and replies contain
  std::string_view turn_end{};                // a token that ends a reply after its calls
  std::string_view hidden{};                  // a token that the model must have, but that is masked

  bool is_json_object() const { return before_name.starts_with('{'); }
};

// Qwen2.5, Qwen3, SmolLM3 and Granite 4, and any model without a format of its own.
inline constexpr CallFormat kDefaultCallFormat = {.opener = "<tool_call>",
                                                  .before_name = R"({"name": ")",
                                                  .after_name = R"(", "arguments": )",
                                                  .after_arguments = "}",
                                                  .closer = "</tool_call>",
                                                  .padding = "\n"};

inline constexpr CallFormat kCallFormats[] = {
    // Llama 3.1 and 3.2. <|python_tag|> is for their built-in tools.
    {.opener = R"({"name": ")",
     .after_name = R"(", "parameters": )",
     .after_arguments = "}",
     .is_whole_reply = true,
     .hidden = "<|python_tag|>"},
    // Ministral 3
    {.opener = "[TOOL_CALLS]", .after_name = "[ARGS]", .markers = {"[TOOL_CALLS]", "[ARGS]"}},
    // Phi-4-mini
    {.opener = "<|tool_call|>",
     .before_name = R"({"name": ")",
     .after_name = R"(", "arguments": )",
     .after_arguments = "}",
     .closer = "<|/tool_call|>",
     .is_list = true,
     .has_tools_field = true,
     .markers = {"<|tool_call|>", "<|/tool_call|>"}},
    // Qwen3.5
    {.opener = "<tool_call>",
     .before_name = "<function=",
     .after_name = ">\n",
     .after_arguments = "function>",
     .closer = "</tool_call>",
     .notation = Notation::kXml,
     .padding = "\n"},
    // LFM2 and later
    {.opener = "<|tool_call_start|>",
     .closer = "<|tool_call_end|>",
     .notation = Notation::kPython,
     .is_list = true,
     .markers = {"<|tool_call_start|>", "<|tool_call_end|>"}},
    // Gemma 4
    {.opener = "<|tool_call>",
     .before_name = "call:",
     .closer = "<tool_call|>",
     .notation = Notation::kGemma,
     .quote = R"(<|"|>)",
     .markers = {"<|tool_call>", "<tool_call|>", R"(<|"|>)"},
     .turn_end = "<|tool_response>"},
    // FunctionGemma
    {.opener = "<start_function_call>",
     .before_name = "call:",
     .closer = "<end_function_call>",
     .notation = Notation::kGemma,
     .quote = "<escape>",
     .markers = {"<start_function_call>", "<end_function_call>", "<escape>"},
     .turn_end = "<start_function_response>"},
};

}  // namespace kinglet::text::grammar
