// The Jinja interpreter: output against transformers, origin tracking, error messages and resource limits.
#include <pthread.h>

#include <random>

#include "text/jinja/evaluator.h"
#include "text/jinja/lexer.h"
#include "text/template_support.h"

namespace kinglet::text::jinja {
namespace {

using testing::repeated;
using testing::throws;

constexpr Limits kSmallLimits{.steps = 200'000, .bytes = 1'000'000};

// Renders with `m` as text from a message.
std::string run(std::string_view source, std::string_view m = "", Limits limits = {}) {
  const Program program = parse(source);
  Heap heap(limits);
  const Value variables = heap.sequence(Kind::kDict, {heap.text("m"), heap.text(m, Origin::kMessage)});
  return testing::show_marks(to_marked_text(render(program, heap, variables)));
}

::testing::AssertionResult is_refused(std::string_view source, std::string_view words) {
  return throws([&] { parse(source); }, ErrorCode::kTemplate, words);
}

::testing::AssertionResult fails_to_render(std::string_view source, std::string_view words) {
  return throws([&] { run(source); }, ErrorCode::kTemplate, words);
}

::testing::AssertionResult is_too_large(std::string_view source, std::string_view words, Limits limits = {}) {
  return throws([&] { run(source, "", limits); }, ErrorCode::kTooLarge, words);
}

#ifndef __has_feature
#define __has_feature(name) 0  // NOLINT: GCC before 14 lacks it
#endif
// iOS gives a thread 512 KB. The sanitizer builds' frames are several times their usual size.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || __has_feature(address_sanitizer)
constexpr std::size_t kStackKilobytes = 4096;
#else
constexpr std::size_t kStackKilobytes = 512;
#endif

void on_small_stack(void (*body)()) {
  pthread_attr_t attributes;
  ASSERT_EQ(pthread_attr_init(&attributes), 0);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, kStackKilobytes * 1024), 0);
  const auto start = [](void* function) -> void* {
    EXPECT_NO_THROW((*static_cast<void (**)()>(function))());
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, start, static_cast<void*>(&body)), 0);
  EXPECT_EQ(pthread_join(thread, nullptr), 0);
  pthread_attr_destroy(&attributes);
}

TEST(Jinja, ReadsAFloatOnlyIfItIsWhole) {
  for (const char* text : {"", ".", "-", "1e", "1e+", "e1", "1-2", "1e999"})
    EXPECT_EQ(run("{{ (m | float(7)) == 7 }}", text), "True") << text;
  for (const char* text : {"+.5", "0.50", "5.e-1", "50E-2"})
    EXPECT_EQ(run("{{ (m | float) == 0.5 }}", text), "True") << text;
}

TEST(Jinja, RendersAsTransformersDoes) {
  const auto rows = testing::read_template_table("snippets.tsv");
  ASSERT_GT(rows.size(), 100U);
  for (const auto& row : rows) {
    const std::string& source = row.at(2);
    SCOPED_TRACE(source);
    const Result<std::string> result = guarded([&] { return run(source); });
    if (row[0] == "error") {
      EXPECT_FALSE(result);
    } else {
      EXPECT_EQ(result ? *result : result.error().message(), row[1]);
    }
  }
}

TEST(Jinja, IgnoresLineEndingsAndAByteOrderMark) {
  EXPECT_EQ(run("\xEF\xBB\xBF  {% if true %}\r\na\r{{ 'b\r\nc' }}\r\n{% endif %}\r\nd\r\n"), "a\nb\nc\nd");
  EXPECT_TRUE(is_refused("\r\n\r\n{{ ? }}", "line 3"));
}

TEST(Jinja, KeepsTheOriginOfEachByte) {
  const std::pair<const char*, const char*> cases[] = {
      {"{{ '<' + m + '>' ~ m ~ m }}", "<« aB é »>« aB é  aB é »"},
      {"{{ ('<' + m + '>')[:3] }}{{ ('<' + m)[::-2] }}{{ m[4] }}", "<« a  a»<«é»"},
      {"{{ ('<' + m) | trim }}{{ (m + '>').lstrip() }}", "<« aB éaB é »>"},
      {"{{ ('<' + m).split() | join('|') }}", "<|«aB»|«é»"},
      {"{{ m.join('<>') }}{{ '<>'.replace('>', m[1]) }}", "<« aB é »><«a»"},
      {"{{ m | replace('B', '<>') }}", "« a»<>« é »"},
      {"{{ ('ß' + m) | upper }}{{ ('X' + m).lower() }}{{ m.title() }}", "SS« AB É »x« ab é  Ab É »"},
      {"{{ {m[1]: m[4] + '\"'} | tojson(ensure_ascii=true) }}", R"({"«a»": "«\u00e9»\""})"},
      {"{{ [m[1], 'x'] }}", "['«a»', 'x']"},
      {"{{ '<%s>' % m[1] }}{{ '<{}>'.format(m[2]) }}{{ (m[1] + '{}').format('x') }}", "<«a»><«B»>«a»x"},
      {"{{ (m[1] + '-') * 2 }}{{ ('x\n' + m[1]) | indent(1) }}", "«a»-«a»-x\n «a»"},
      {"{% macro f(x) %}<{{ x }}>{% endmacro %}{% set y %}{{ f(m[1]) }}{% endset %}{{ y }}", "<«a»>"},
      {"{% for c in '<' + m[1] %}{% generation %}{{ c }}{% endgeneration %}{% endfor %}", "<«a»"},
      {"{{ (m + 'x').partition('B') | reverse | join('|') }}", "« é »x|«B»|« a»"},
      {"{{ strftime_now(m) }}|{{ m[:0] }}", "« aB é »|"},
  };
  for (const auto& [source, expected] : cases) {
    EXPECT_EQ(run(source, " aB é "), expected) << source;
  }
  EXPECT_EQ(run("{{ m | e }}{{ m | tojson }}", "<\n"), "«&lt;\n»\"«<\\n»\"");
}

TEST(Jinja, PassesMalformedUtf8Through) {
  EXPECT_EQ(run("{{ m | length }}{{ m | trim | upper }}|{{ m[::-1] }}", "\x80z\xF0\x9F"),
            "4«\x80Z\xF0\x9F»|«\x9F\xF0z\x80»");
}

TEST(Jinja, RefusesWhatItLacksByNameAndLine) {
  EXPECT_TRUE(is_refused("\n{{ 1 | wordwrap }}", "line 2: the filter 'wordwrap' is not supported"));
  EXPECT_TRUE(is_refused("{% if false %}\n\n{{ 1 is prime }}{% endif %}", "line 3: the test 'prime'"));
  EXPECT_TRUE(is_refused("{#\n#}{% include 'x' %}", "line 2: the tag 'include'"));
  EXPECT_TRUE(is_refused("{% for x in y recursive %}{% endfor %}", "'recursive'"));
  EXPECT_TRUE(is_refused("{{ f(*x) }}", "unpacking"));
  EXPECT_TRUE(fails_to_render("\n{{ 'a'.zfill(2) }}", "line 2: the method 'zfill' of a string"));
  EXPECT_TRUE(fails_to_render("{{ [1] | map('wordwrap') | list }}", "the filter 'wordwrap'"));
  EXPECT_TRUE(fails_to_render("{{ '%5s' % 1 }}", "the format '%5s'"));
  EXPECT_TRUE(fails_to_render("{{ '{:5}'.format(1) }}", "the format '{:5}'"));
}

TEST(Jinja, NamesASyntaxError) {
  EXPECT_TRUE(is_refused("{% if x %}\n{% endfor %}", "line 2: expected 'endif' but found 'endfor'"));
  EXPECT_TRUE(is_refused("{% for x in y %}", "expected 'endfor' but found the end"));
  EXPECT_TRUE(is_refused("{% else %}", "'else' belongs to no open block"));
  EXPECT_TRUE(is_refused("{% for x in y %}{% macro m() %}{% break %}", "'break' is not directly inside"));
  EXPECT_TRUE(is_refused("{{ 1 + }}", "expected a value but found '}}'"));
  EXPECT_TRUE(is_refused("{{ 1\n\n", "line 1: a tag is never closed"));
  EXPECT_TRUE(is_refused("{{ 'a }}", "a string is never closed"));
  EXPECT_TRUE(is_refused("{# a", "a comment is never closed"));
  EXPECT_TRUE(is_refused("{% raw %}", "no 'endraw'"));
  EXPECT_TRUE(is_refused(R"({{ '\ud800' }})", "is no character"));
  EXPECT_TRUE(is_refused("{{ 9223372036854775808 }}", "64 bits"));
}

TEST(Jinja, NamesTheCauseOfAFailedRender) {
  EXPECT_TRUE(fails_to_render("\n{{ tool.name }}", "line 2: cannot read 'name' of the undefined 'tool'"));
  EXPECT_TRUE(fails_to_render("{{ raise_exception('two\nlines') }}", "two lines"));
  EXPECT_TRUE(
      fails_to_render("{% set s = namespace() %}{% for i in [1] %}{% macro f() %}{{ i }}{% endmacro %}"
                      "{% set s.f = f %}{% endfor %}{{ s.f() }}",
                      "'f' is called after"));
}

TEST(Jinja, RefusesNumbersThatOverflow) {
  for (const std::string expression :
       {"low - 1", "low + low", "low * 2", "low // -1", "-low", "low | abs", "2 ** 63", "1e19 | int"}) {
    EXPECT_TRUE(
        fails_to_render("{% set low = -9223372036854775807 - 1 %}{{ " + expression + " }}", "64 bits"))
        << expression;
  }
  EXPECT_TRUE(fails_to_render("{{ 1e308 * 10 }}", "overflows"));
}

TEST(Jinja, LimitsTheSource) {
  EXPECT_EQ(run(std::string(kMaxSourceBytes, 'a')).size(), kMaxSourceBytes);
  EXPECT_TRUE(is_too_large(std::string(kMaxSourceBytes + 1, 'a'), "500,000"));
  EXPECT_TRUE(is_too_large("{{ " + std::string(kMaxNameBytes + 1, 'a') + " }}", "longer than 200"));
  EXPECT_TRUE(is_too_large("{{ f(" + repeated("1,", kMaxArguments + 1) + ") }}", "255 arguments"));
}

TEST(Jinja, LimitsWorkAndMemory) {
  const std::string loop = "{% set s = namespace(x='ab') %}{% for i in range(100000) %}";
  EXPECT_TRUE(
      is_too_large(loop + "{% for j in range(100000) %}{% endfor %}{% endfor %}", "steps", kSmallLimits));
  EXPECT_TRUE(is_too_large(loop + "{% set s.x = s.x + s.x %}{% endfor %}", "bytes", kSmallLimits));
  EXPECT_TRUE(is_too_large(loop + std::string(1000, 'a') + "{% endfor %}", "bytes", kSmallLimits));
  EXPECT_TRUE(is_too_large("{{ [1] * 9000000000000000000 }}", "bytes", kSmallLimits));
  EXPECT_TRUE(is_too_large("{{ [1] | tojson(indent=9000000000000000000) }}", "steps", kSmallLimits));
  EXPECT_TRUE(is_too_large("{{ range(-9223372036854775807, 9223372036854775807) }}", "100,000 items"));
  EXPECT_TRUE(is_too_large("{{ strftime_now('%Y' * 1000) }}", "a date"));
  // Few loop iterations and little memory, but much work inside one operation.
  const std::string doubled = "{% set s = namespace(x=1) %}" + repeated("{% set s.x = [s.x, s.x] %}", 60);
  EXPECT_TRUE(is_too_large(doubled + "{{ s.x == s.x }}", "steps", kSmallLimits));
  EXPECT_TRUE(
      is_too_large("{% set x = 'a' * 20000 %}{{ x.strip('b' * 20000 + 'a') }}", "steps", kSmallLimits));
}

TEST(Jinja, RendersDeepTemplatesOnThreadsWithSmallStacks) {
  on_small_stack([] {
    EXPECT_EQ(run("{{ " + repeated("(", 95) + "1" + repeated(")", 95) + " }}"), "1");
    EXPECT_EQ(run("{{ 0" + repeated(" + 1", 290) + " }}"), "290");
    EXPECT_EQ(run(repeated("{% for i in [1] %}", 95) + "x" + repeated("{% endfor %}", 95)), "x");
    EXPECT_EQ(run("{% if 0 %}" + repeated("{% elif 0 %}", 5000) + "{% else %}x{% endif %}"), "x");
  });
}

TEST(Jinja, RefusesDeeperTemplatesOnThreadsWithSmallStacks) {
  on_small_stack([] {
    for (const char* opener : {"(", "[", "f(", "x[", "x|d(", "x is eq[", "-", "not ", "1 if 1 else ",
                               "1 or 1 and 1 < 1 + 1 ~ 1 * 1 ** ("}) {
      EXPECT_TRUE(is_too_large("{{ " + repeated(opener, 1000) + "1 }}", "nest")) << opener;
    }
    for (const char* link : {" + 1", " and 1", " | d", ".a", "[0]", "()", " if 1"}) {
      EXPECT_TRUE(is_too_large("{{ x" + repeated(link, 1000) + " }}", "nest")) << link;
    }
    for (const char* tag : {"{% if 1 %}", "{% for i in x %}", "{% set x %}", "{% macro m() %}"}) {
      EXPECT_TRUE(is_too_large(repeated(tag, 1000), "nest")) << tag;
    }
    EXPECT_TRUE(is_too_large("{% set " + repeated("(", 1000) + " %}", "nest"));
  });
}

TEST(Jinja, StopsRecursionOnThreadsWithSmallStacks) {
  on_small_stack([] {
    for (const std::string& body :
         {std::string("{{ f() }}"), std::string("{% for i in [1] if f() %}{% endfor %}"),
          "{{ f()" + repeated("[:]", 250) + " }}", "{{ f()" + repeated(" | d", 250) + " }}",
          "{{ f()" + repeated(".a()", 120) + " }}",
          "{{ " + repeated("{1: ", 90) + "f()" + repeated("} ", 90) + "}}",
          repeated("{% for i in [1] %}", 90) + "{{ f() }}" + repeated("{% endfor %}", 90)}) {
      EXPECT_TRUE(is_too_large("{% macro f() %}" + body + "{% endmacro %}{{ f() }}", "512 levels")) << body;
    }
    EXPECT_TRUE(is_too_large("{% macro f(x=f()) %}{% endmacro %}{{ f() }}", "512 levels"));
    for (const std::string wrapped : {"[s.x]", "{1: s.x}"}) {
      const std::string deep =
          "{% set s = namespace(x=1) %}{% for i in range(20000) %}{% set s.x = " + wrapped +
          " %}{% endfor %}";
      EXPECT_EQ(run(deep), "");
      for (const char* use : {"{{ s.x }}", "{{ s.x | tojson }}", "{{ s.x == s.x }}"}) {
        EXPECT_TRUE(is_too_large(deep + use, "512 levels")) << use;
      }
    }
  });
}

TEST(Jinja, DamagedTemplatesFailCleanly) {
  const auto rows = testing::read_template_table("snippets.tsv");
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    std::string source = rows[random() % rows.size()].at(2);
    const std::string& other = rows[random() % rows.size()].at(2);
    const std::string patch = other.substr(random() % other.size(), i % 8);
    source.replace(random() % source.size(), i % 5, patch);
    const Result<std::string> result = guarded([&] { return run(source, "", kSmallLimits); });
    if (!result) {
      EXPECT_THAT(result.error().code(), ::testing::AnyOf(ErrorCode::kTemplate, ErrorCode::kTooLarge))
          << source;
    }
  }
}

}  // namespace
}  // namespace kinglet::text::jinja
