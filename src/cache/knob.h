#pragma once
#include <cstdlib>
#define KNOB(name, value)                                                                              \
  ([] {                                                                                                \
    static const float k = std::getenv(#name) ? (float)std::atof(std::getenv(#name)) : (float)(value); \
    return k;                                                                                          \
  }())
