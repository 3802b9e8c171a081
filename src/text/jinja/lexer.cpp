#include "text/jinja/lexer.h"

#include "base/strings.h"
#include "text/jinja/string_ops.h"
#include "text/jinja/unicode.h"
#include "text/utf8.h"

namespace kinglet::text::jinja {
namespace {

using Type = Lexeme::Type;

bool is_decimal(char c) { return c >= '0' && c <= '9'; }
bool is_name_byte(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_decimal(c);
}

std::size_t skip_spaces(std::string_view text, std::size_t at) { return skip_while(text, at, is_space); }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Lexeme> run() {
    for (std::size_t open = 0; (open = find_tag()) != kNpos;) {
      const char kind = source_[open + 1];
      read_text_before(open);
      if (kind == '#') {
        skip_comment();
      } else if (const std::size_t end = kind == '%' ? match_bare_tag(at_, "raw") : kNpos; end != kNpos) {
        read_raw(end);
      } else {
        read_tag(kind == '%');
      }
    }
    if (at_ < source_.size()) emit(Type::kText, source_.substr(at_));
    at_ = source_.size();
    emit(Type::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  char byte(std::size_t at) const { return at < source_.size() ? source_[at] : '\0'; }
  bool looking_at(std::size_t at, std::string_view text) const {
    return source_.substr(at).starts_with(text);
  }
  std::size_t skip_sign(std::size_t at) const { return byte(at) == '-' || byte(at) == '+' ? at + 1 : at; }

  int line() {
    for (; counted_ < at_; ++counted_) line_ += byte(counted_) == '\n' ? 1 : 0;
    return line_;
  }

  void emit(Type type, std::string_view text) { lexemes_.push_back({type, line(), std::string(text)}); }

  std::size_t find_tag() const {
    std::size_t at = at_;
    while ((at = source_.find('{', at)) != kNpos) {
      const char next = byte(++at);
      if (next == '{' || next == '%' || next == '#') return at - 1;
    }
    return kNpos;
  }

  // Also moves past the tag's opening and its sign.
  void read_text_before(std::size_t open) {
    std::string_view text = source_.substr(at_, open - at_);
    const char sign = byte(open + 2);
    if (sign == '-') {
      text = trim_end(text, is_space);
    } else if (sign != '+' && source_[open + 1] != '{') {
      const std::size_t newline = text.rfind('\n');
      const std::size_t margin = newline == kNpos ? 0 : newline + 1;
      const bool starts_line = margin > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_spaces(text, margin) == text.size()) text = text.substr(0, margin);
    }
    if (!text.empty()) emit(Type::kText, text);
    at_ = skip_sign(open + 2);
  }

  // Moves past the two closing bytes at `close`, and the whitespace that `sign` strips.
  void finish_tag(std::size_t close, char sign, bool trims_newline) {
    at_ = close + 2;
    if (sign == '-') {
      at_ = skip_spaces(source_, at_);
    } else if (sign != '+' && trims_newline && byte(at_) == '\n') {
      ++at_;
    }
  }

  void skip_comment() {
    const std::size_t close = source_.find("#}", at_);
    if (close == kNpos) fail_at_line(line(), "a comment is never closed");
    finish_tag(close, close > at_ ? source_[close - 1] : ' ', true);
  }

  // The offset of "%}", if the tag's content starts at `at` and is only `name`.
  std::size_t match_bare_tag(std::size_t at, std::string_view name) const {
    at = skip_spaces(source_, at);
    if (!looking_at(at, name)) return kNpos;
    at = skip_sign(skip_spaces(source_, at + name.size()));
    return looking_at(at, "%}") ? at : kNpos;
  }

  void read_raw(std::size_t close) {
    finish_tag(close, source_[close - 1], false);
    for (std::size_t open = at_; (open = source_.find("{%", open)) != kNpos; open += 2) {
      const std::size_t end = match_bare_tag(skip_sign(open + 2), "endraw");
      if (end == kNpos) continue;
      read_text_before(open);
      return finish_tag(end, source_[end - 1], true);
    }
    fail_at_line(line(), "'raw' has no 'endraw'");
  }

  void read_tag(bool is_statement) {
    const std::string_view closer = is_statement ? "%}" : "}}";
    const int first_line = line();
    emit(Type::kSymbol, is_statement ? "{%" : "{{");
    open_braces_ = 0;
    while ((at_ = skip_spaces(source_, at_)) < source_.size()) {
      const char next = source_[at_];
      const std::size_t close = next == '-' || (next == '+' && is_statement) ? at_ + 1 : at_;
      if (open_braces_ == 0 && looking_at(close, closer)) {
        emit(Type::kSymbol, closer);
        return finish_tag(close, next, is_statement);
      }
      if (next == '"' || next == '\'') {
        read_string();
      } else if (is_decimal(next)) {
        read_number();
      } else if (is_name_byte(next)) {
        read_word(Type::kName, skip_word(at_));
      } else {
        read_symbol();
      }
    }
    fail_at_line(first_line, fmt::format("a tag is never closed with '{}'", closer));
  }

  std::size_t skip_word(std::size_t at) const {
    while (is_name_byte(byte(at))) ++at;
    return at;
  }

  std::size_t skip_digits(std::size_t at) const {
    while (is_decimal(byte(at)) || (byte(at) == '_' && is_decimal(byte(at + 1)))) ++at;
    return at;
  }

  void read_word(Type type, std::size_t end) {
    if (end - at_ > kMaxNameBytes) {
      fail(ErrorCode::kTooLarge, "chat template, line {}: a name or number is longer than {} bytes", line(),
           kMaxNameBytes);
    }
    emit(type, source_.substr(at_, end - at_));
    if (type != Type::kName) std::erase(lexemes_.back().text, '_');
    at_ = end;
  }

  void read_number() {
    if (looking_at(at_, "0x")) return read_word(Type::kInteger, skip_word(at_));
    const std::size_t whole = skip_digits(at_);
    std::size_t end = whole;
    if (source_[at_ - 1] != '.') {  // `rows.0.1` is two subscripts
      if (byte(end) == '.' && is_decimal(byte(end + 1))) end = skip_digits(end + 1);
      const std::size_t exponent = skip_sign(end + 1);
      if ((byte(end) == 'e' || byte(end) == 'E') && is_decimal(byte(exponent))) end = skip_digits(exponent);
    }
    read_word(end == whole ? Type::kInteger : Type::kFloat, end);
  }

  void read_symbol() {
    const char first = source_[at_];
    std::size_t size = std::string_view("+-*/%~[](){}<>=.:|,").find(first) == kNpos ? 0 : 1;
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (looking_at(at_, pair)) size = 2;
    }
    if (size == 0) {
      const std::string character = encode_utf8(character_at(source_, at_).code);
      fail_at_line(line(), fmt::format("unexpected character '{}'", excerpt(character)));
    }
    if (first == '{') ++open_braces_;
    if (first == '}' && open_braces_-- == 0) fail_at_line(line(), "unexpected '}'");
    emit(Type::kSymbol, source_.substr(at_, size));
    at_ += size;
  }

  void read_string() {
    const int first_line = line();
    const char quote = source_[at_++];
    std::string text;
    while (byte(at_) != quote) {
      if (at_ + 1 >= source_.size()) fail_at_line(first_line, "a string is never closed");
      const char next = source_[at_++];
      if (next == '\\') {
        text += read_escape();
      } else {
        text += next;
      }
    }
    ++at_;
    lexemes_.push_back({Type::kString, first_line, std::move(text)});
  }

  std::string read_escape() {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    const auto is_octal = [](char c) { return c >= '0' && c <= '7'; };
    const char letter = source_[at_++];
    if (const std::size_t i = kLetters.find(letter); i != kNpos) return {kMeanings[i]};
    if (letter == '\n') return "";
    if (letter == 'x') return read_hex_escape(2);
    if (letter == 'u') return read_hex_escape(4);
    if (letter == 'U') return read_hex_escape(8);
    if (letter == 'N') fail_at_line(line(), "the escape '\\N' is not supported");
    if (!is_octal(letter)) return {'\\', letter};
    std::int32_t code = letter - '0';
    for (int i = 0; i < 2 && is_octal(byte(at_)); ++i) code = code * 8 + (source_[at_++] - '0');
    return encode_utf8(code);
  }

  std::string read_hex_escape(std::size_t digits) {
    const std::string_view hex = source_.substr(at_, digits);
    const bool whole = hex.size() == digits && is_name_byte(hex[0]);
    const std::int64_t code = whole ? parse_integer(hex, 16).value_or(-1) : -1;
    if (code < 0 || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      fail_at_line(line(),
                   fmt::format("the escape '\\{}{}' is no character", source_[at_ - 1], excerpt(hex)));
    }
    at_ += digits;
    return encode_utf8(static_cast<std::int32_t>(code));
  }

  std::string_view source_;
  std::size_t at_ = 0;
  std::size_t counted_ = 0;  // line_ is the line of this offset
  int line_ = 1;
  int open_braces_ = 0;  // inside a dict, "}}" does not close the tag
  std::vector<Lexeme> lexemes_;
};

}  // namespace

void fail_at_line(int line, std::string_view problem) { refuse("chat template, line {}: {}", line, problem); }

std::vector<Lexeme> lex(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    fail(ErrorCode::kTooLarge, "the chat template is {} bytes long, and the limit is {}",
         with_commas(source.size()), with_commas(kMaxSourceBytes));
  }
  std::string clean(source.substr(bom_size(source)));
  normalize_newlines(clean);
  if (clean.ends_with('\n')) clean.pop_back();
  return Lexer(clean).run();
}

}  // namespace kinglet::text::jinja
