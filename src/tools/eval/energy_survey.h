// Compares the energy per token of several models and settings: as a table, as JSON and as a plot.
#pragma once

#include <string>
#include <vector>

#include "device/meters.h"

namespace kinglet::eval {

struct EnergySurvey {
  struct Row {
    std::string model;
    ModelInfo info;
    EnergyUse use;
  };

  device::MeterChoice source;
  std::vector<Row> rows{};

  void add(const std::string& name, const Model& model, EnergyOptions options);
  std::string basis() const;  // "measured by ..." or "modelled"
};

std::string table_of(const EnergySurvey& survey);
std::string json_of(const EnergySurvey& survey);
std::string svg_of(const EnergySurvey& survey);

}  // namespace kinglet::eval
