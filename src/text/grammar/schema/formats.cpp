#include "text/grammar/schema/formats.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace kinglet::text::grammar {
namespace {

constexpr NumberFormat kNumberFormats[] = {
    {"int8", INT8_MIN, INT8_MAX}, {"int16", INT16_MIN, INT16_MAX}, {"int32", INT32_MIN, INT32_MAX},
    {"uint8", 0, UINT8_MAX},      {"uint16", 0, UINT16_MAX},       {"uint32", 0, UINT32_MAX},
    {"uint64", 0, INFINITY},      {"uint", 0, INFINITY},           {"float", -3e38, 3e38}};

// Macros, so that the compiler joins the parts.
// RFC 3339 from the year 1, without leap seconds: most parsers refuse those, and the year 0.
#define KINGLET_YEAR R"((?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9]))"
#define KINGLET_FOURTH R"((?:0[48]|[2468][048]|[13579][26]))"
#define KINGLET_DATE                                                                               \
  "(?:" KINGLET_YEAR R"(-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30))" \
  R"(|(?:0[13578]|1[02])-31)|(?:\d\d)" KINGLET_FOURTH "|" KINGLET_FOURTH "00)-02-29)"
#define KINGLET_CLOCK R"((?:[01]\d|2[0-3]):[0-5]\d)"
#define KINGLET_TIME KINGLET_CLOCK R"(:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-])" KINGLET_CLOCK ")"
#define KINGLET_N R"(\d{1,5})"
#define KINGLET_DURATION_TIME \
  "T(?:" KINGLET_N "H(?:" KINGLET_N "M(?:" KINGLET_N "S)?)?|" KINGLET_N "M(?:" KINGLET_N "S)?|" KINGLET_N "S)"
// Two hyphens in a row would have to be valid Punycode.
#define KINGLET_LABEL R"([A-Za-z0-9](?:-?[A-Za-z0-9]){0,31})"
#define KINGLET_DOMAIN "(?:" KINGLET_LABEL R"(\.)+[A-Za-z]{2,24})"
#define KINGLET_OCTET R"((?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))"
#define KINGLET_IPV4 KINGLET_OCTET R"((?:\.)" KINGLET_OCTET "){3}"
#define KINGLET_HEX "[0-9A-Fa-f]"
#define KINGLET_H16 KINGLET_HEX "{1,4}"
// `before` groups, then ::, then up to `after` + 1.
#define KINGLET_IPV6(before, after) \
  "|(?:" KINGLET_H16 ":){" #before "}:(?:" KINGLET_H16 "(?::" KINGLET_H16 "){0," #after "})?"
#define KINGLET_SEGMENT(more) R"((?:[\w.~!$&'()*+,;=@)" more "-]|%" KINGLET_HEX "{2})"
#define KINGLET_QUERY R"((?:\?)" KINGLET_SEGMENT(":/?") "*)?(?:#" KINGLET_SEGMENT(":/?") "*)?"
#define KINGLET_PATH "(?:/" KINGLET_SEGMENT(":/") "*)?"
#define KINGLET_PORT R"((?::(?:[1-5]\d{4}|[1-9]\d{0,3}))?)"
// With any scheme allowed, a model that starts with the host's name would write that as one, without end.
#define KINGLET_SCHEME "(?:https?|s?ftp|ssh|git|s3|gs|content|postgres(?:ql)?|mysql|mongodb|redis|wss?)"
#define KINGLET_URL \
  KINGLET_SCHEME "://(?:" KINGLET_DOMAIN "|localhost|" KINGLET_IPV4 ")" KINGLET_PORT KINGLET_PATH
#define KINGLET_URI                                                                           \
  "(?:" KINGLET_URL                                                                           \
  "|file://(?:/" KINGLET_SEGMENT(":/") "*)|(?:mailto|urn|tel|data|geo):" KINGLET_SEGMENT(":") \
      KINGLET_SEGMENT(":/") "*)"
#define KINGLET_POINTER "(?:/(?:[^/~]|~[01])*)*"
#define KINGLET_UUID(version, variant)                                                     \
  "^" KINGLET_HEX "{8}-" KINGLET_HEX "{4}-" version KINGLET_HEX "{3}-" variant KINGLET_HEX \
  "{3}-" KINGLET_HEX "{12}$"

constexpr StringFormat kStringFormats[] = {
    {" date ", "^" KINGLET_DATE "$"},
    {" time ", "^" KINGLET_TIME "$"},
    {" date-time ", "^" KINGLET_DATE "T" KINGLET_TIME "$"},
    {" duration ",
     "^P(?:" KINGLET_N "W|" KINGLET_DURATION_TIME "|(?:" KINGLET_N "D|" KINGLET_N "M(?:" KINGLET_N
     "D)?|" KINGLET_N "Y(?:" KINGLET_N "M(?:" KINGLET_N "D)?)?)(?:" KINGLET_DURATION_TIME ")?)$"},
    {" email idn-email ", R"(^[\w%+'-](?:\.?[\w%+'-]){0,31}@)" KINGLET_DOMAIN "$", 254},
    {" hostname idn-hostname ", "^" KINGLET_LABEL R"((?:\.)" KINGLET_LABEL ")*$", 253},
    {" ipv4 ", "^" KINGLET_IPV4 "$"},
    {" ipv6 ", "^(?:(?:" KINGLET_H16 ":){7}(?:" KINGLET_H16 "|:)|::(?:" KINGLET_H16 "(?::" KINGLET_H16
               "){0,6})?" KINGLET_IPV6(1, 5) KINGLET_IPV6(2, 4) KINGLET_IPV6(3, 3) KINGLET_IPV6(4, 2)
                   KINGLET_IPV6(5, 1) KINGLET_IPV6(6, 0) ")$"},
    {" uri iri url ", "^" KINGLET_URI KINGLET_QUERY "$"},
    {" uri-reference iri-reference ",
     "^(?:" KINGLET_URI "|/|/?" KINGLET_SEGMENT("") "+" KINGLET_PATH ")?" KINGLET_QUERY "$"},
    {" uuid guid ", KINGLET_UUID(KINGLET_HEX, KINGLET_HEX)},
    {" uuid4 ", KINGLET_UUID("4", "[89ABab]")},
    {" json-pointer ", "^" KINGLET_POINTER "$"},
    {" relative-json-pointer ", R"(^\d(?:#|)" KINGLET_POINTER ")$"},
    {" byte base64 ", "^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"},
    {" regex uri-template ", nullptr},
};

}  // namespace

const NumberFormat* find_number_format(std::string_view name) {
  const auto* const found = std::ranges::find(kNumberFormats, name, &NumberFormat::name);
  return found == std::end(kNumberFormats) ? nullptr : found;
}

const StringFormat* find_string_format(const std::string& name) {
  for (const StringFormat& format : kStringFormats) {
    if (format.names.find(' ' + name + ' ') != std::string_view::npos) return &format;
  }
  return nullptr;
}

}  // namespace kinglet::text::grammar
