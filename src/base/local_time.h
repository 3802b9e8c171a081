// A local wall-clock time without a zone. It keeps its date and hour when the device changes its time zone.
#pragma once

#include <cstdint>
#include <ctime>

namespace kinglet {

struct LocalTime {
  std::int64_t seconds = 0;  // from midnight on 1 January 1970, on that clock

  static LocalTime now() {
    const std::time_t time = std::time(nullptr);
    std::tm local{};
    localtime_r(&time, &local);
    return {time + local.tm_gmtoff};
  }

  // With no zone, as Python's datetime.now() has none.
  std::tm fields() const {
    const auto time = static_cast<std::time_t>(seconds);
    std::tm parts{};
    gmtime_r(&time, &parts);
    parts.tm_isdst = -1;
    parts.tm_zone = nullptr;
    return parts;
  }

  bool is_valid() const { return seconds > -86'400 && seconds < 253'402'300'800; }  // before the year 10000
};

}  // namespace kinglet
