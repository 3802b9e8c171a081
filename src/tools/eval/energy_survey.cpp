#include "tools/eval/energy_survey.h"

#include "base/error.h"
#include "base/json_value.h"
#include "device/fit.h"

namespace kinglet::eval {
namespace {

constexpr const char* kTermNames[device::kTerms] = {"time", "bytes", "operations"};

struct Line {
  const char* phase;
  int threads;
  TokenCost cost;
};

std::array<Line, 2> lines_of(const EnergySurvey::Row& row) {
  return {{{"prompt", row.info.prompt_threads, row.use.prompt},
           {"decoding", row.info.threads, row.use.decoding}}};
}

// A fit to modeled joules would only return the EnergyModel's own coefficients.
std::optional<device::Fit> fit_of(const EnergySurvey& survey) {
  if (!survey.source.meter) return std::nullopt;
  std::vector<device::Observation> observations;
  for (const EnergySurvey::Row& row : survey.rows) {
    for (const auto& [phase, threads, cost] : lines_of(row))
      observations.push_back({{threads / cost.tokens_per_s, cost.bytes, cost.operations}, cost.joules});
  }
  return fit_energy(observations);
}

std::string formula_of(const EnergyModel& model) {
  return fmt::format("{:.3g} W a thread + {:.3g} pJ a byte + {:.3g} pJ an operation", model.watts_per_thread,
                     model.joules_per_byte * 1e12, model.joules_per_operation * 1e12);
}

std::string footnote_of(const EnergySurvey& survey) {
  if (!survey.source.meter)
    return fmt::format("Joules are modelled, with a guess at a phone: {}.\nThere is no meter: {}\n",
                       formula_of({}), survey.source.why_none);
  std::string text = fmt::format("Joules are {}, less the idle power.\n", survey.basis());
  const std::optional<device::Fit> fit = fit_of(survey);
  if (!fit) return text + "A fit needs more rows, with different bit widths or threads.\n";
  text += fmt::format("Fit: {}, with an error of {:.1f}%.\n", formula_of(fit->model), 100 * fit->error);
  for (int term = 0; term < device::kTerms; ++term) {
    text += fmt::format("  {:<11}{:3.0f}% of the joules; alone, an error of {:.1f}%\n", kTermNames[term],
                        100 * fit->shares[term], 100 * fit->error_alone[term]);
  }
  return text;
}

Json json_of(const EnergyModel& model) {
  return {{"watts_per_thread", model.watts_per_thread},
          {"joules_per_byte", model.joules_per_byte},
          {"joules_per_operation", model.joules_per_operation}};
}

Json json_of(const device::Fit& fit) {
  Json json = json_of(fit.model);
  json["error"] = fit.error;
  for (int term = 0; term < device::kTerms; ++term)
    json[kTermNames[term]] = {{"share", fit.shares[term]}, {"error_alone", fit.error_alone[term]}};
  return json;
}

}  // namespace

void EnergySurvey::add(const std::string& name, const Model& model, EnergyOptions options) {
  options.meter = source.meter;
  rows.push_back({name, model.info(), unwrap(measure_energy(model, options))});
}

std::string EnergySurvey::basis() const {
  return source.meter ? "measured by the " + source.meter->name() + " meter" : "modelled";
}

std::string table_of(const EnergySurvey& survey) {
  std::size_t width = 5;
  for (const EnergySurvey::Row& row : survey.rows) width = std::max(width, row.model.size());
  std::string text = fmt::format(
      "{:<{}}  bits   threads  phase     tokens/s  MB/token  Mop/token  mJ/token\n", "model", width);
  for (const EnergySurvey::Row& row : survey.rows) {
    for (const auto& [phase, threads, cost] : lines_of(row)) {
      text += fmt::format(
          "{:<{}}  {:<5}  {:7}  {:<8}  {:8.1f}  {:8.2f}  {:9.1f}  {:8.2f}  {}\n", row.model, width,
          row.info.bits, threads, phase, cost.tokens_per_s, cost.bytes / 1e6, cost.operations / 1e6,
          cost.joules * 1e3,
          row.use.measured ? fmt::format("measured above {:.2f} W", row.use.idle_watts) : "modelled");
    }
  }
  return text + "\n" + footnote_of(survey);
}

std::string json_of(const EnergySurvey& survey) {
  Json rows = Json::array();
  for (const EnergySurvey::Row& row : survey.rows) {
    for (const auto& [phase, threads, cost] : lines_of(row)) {
      rows.push_back({{"model", row.model},
                      {"bits", row.info.bits},
                      {"kernels", row.info.kernels},
                      {"threads", threads},
                      {"phase", phase},
                      {"tokens_per_s", cost.tokens_per_s},
                      {"bytes_per_token", cost.bytes},
                      {"operations_per_token", cost.operations},
                      {"joules_per_token", cost.joules},
                      {"measured", row.use.measured},
                      {"idle_watts", row.use.measured ? Json(row.use.idle_watts) : Json()}});
    }
  }
  const std::optional<device::Fit> fit = fit_of(survey);
  const auto& meter = survey.source.meter;
  const Json all = {{"meter", meter ? Json(meter->name()) : Json()},
                    {"rows", rows},
                    {"assumed", meter ? Json() : json_of(EnergyModel())},
                    {"fit", fit ? json_of(*fit) : Json()}};
  return all.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace kinglet::eval
