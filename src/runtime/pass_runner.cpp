#include "runtime/pass_runner.h"

#include <algorithm>

#include "base/error.h"

namespace kinglet::runtime {
namespace {

// An app that asks for more threads than there are fast cores wants the little ones too.
Workers start_workers(const Settings& settings, const ModelOptions& options, const FastCores& cores) {
  const int count = std::max(settings.decoding.threads, settings.prompt.threads);
  return Workers(count, options.host_threads, count <= cores.count ? cores.cpus : std::vector<int>());
}

}  // namespace

graph::Executor::Options PassRunner::executor_options(const LoadedModel& model) {
  const graph::Graph& graph = model.graph();
  return {.capacity = std::max(kPassRows, graph.encoder ? graph.trained_context : 0),
          .floats = graph::any_floats(model.weights())};
}

PassRunner::PassRunner(const LoadedModel& model, const ModelOptions& options)
    : model_(model),
      unverified_(model.file().sections()),
      settings_{choose_settings(options)},
      workers_(start_workers(settings(), options, cores_)),
      executor_(model.cpu_path(), model.graph(), workers_, executor_options(model)),
      row_outputs_(sizeof(float) *
                   (model.graph().encoder ? executor_options(model).capacity : speculative::kMaxRows) *
                   (model.logit_count() + tensor::stride_for(executor_.plan().boundary_width))),
      pass_costs_(model.cpu_path(), std::ranges::any_of(model.graph().layers, [](const graph::Layer& layer) {
                    return layer.recurrent.heads > 0;
                  })) {
  rows_.reserve(kPassRows);
}

Settings PassRunner::choose_settings(const ModelOptions& options) {
  check_thread_count(options.threads);
  check_thread_count(options.prompt_threads);
  const bool is_explicit = options.threads > 0 || options.prompt_threads > 0 || options.host_threads;
  std::optional<Settings> tuned;
  if (!is_explicit && !options.profile.empty())
    tuned = read_profile(options.profile, profile_key(model_.info()));
  Settings settings = tuned.value_or(default_settings(cores_.count));
  if (options.threads > 0) settings.decoding.threads = settings.prompt.threads = options.threads;
  if (options.prompt_threads > 0) settings.prompt.threads = options.prompt_threads;
  is_tuned_ = tuned.has_value();
  return settings;
}

void PassRunner::apply_settings(const Settings& settings) {
  const ExclusiveLock engine_lock = lock_exclusive();
  const auto known = std::ranges::find(settings_, settings);
  if (known == settings_.end()) return settings_.push_back(settings);
  settings_.splice(settings_.end(), settings_, known);
}

PassRunner::ExclusiveLock PassRunner::lock_exclusive() {
  ExclusiveLock engine_lock(pass_mutex_);
  workers_.set_cpus(settings().prompt.cpus);  // since its holder may use all of them
  return engine_lock;
}

void PassRunner::throttle(FunctionRef<bool()> stop) const {
  sleep_until([&] { return stop && stop() ? RateLimiter::Time() : counters_.throttled_until(); });
}

bool PassRunner::verify_once(FunctionRef<bool()> stop) {
  constexpr std::size_t kSectionsBetweenStops = 32;
  while (!is_verified_ && !unverified_.empty()) {
    if (stop && stop()) return false;
    const auto sections = std::span(unverified_).first(std::min(unverified_.size(), kSectionsBetweenStops));
    workers_.parallel_for(
        static_cast<int>(sections.size()), workers_.count(), [&](int index, int /*worker*/) {
          model_.file().check(sections[index], [&](Bytes part) { model_.release_if_table(part); });
        });
    unverified_.erase(unverified_.begin(), unverified_.begin() + std::ssize(sections));
  }
  is_verified_ = true;
  return true;
}

PassLock::PassLock(PassRunner& runner, Phase phase)
    : runner_(runner), lock_(runner.pass_mutex_), phase_(phase) {
  const std::thread::id last = std::exchange(runner.last_thread_, std::this_thread::get_id());
  // A decoding thread may be between two tokens, and so not waiting yet.
  contended_ = runner.pass_mutex_.has_waiters() || (last != std::thread::id() && last != runner.last_thread_);
  runner.rows_.clear();
}

PassLock::~PassLock() { runner_.counters_.end_pass(phase_, began_, RateLimiter::Clock::now(), threads_); }

bool PassLock::run(FunctionRef<bool()> stop, LayerRange layers) {
  if (!runner_.verify_once(stop)) return false;
  const Settings& settings = runner_.settings();
  const Placement& placement =
      runner_.rows_.size() <= kernels::kStreamedTokens ? settings.decoding : settings.prompt;
  const ScopedAffinity affinity(placement.cpus);
  runner_.workers_.set_cpus(placement.cpus);
  threads_ = placement.threads;
  const bool finished = runner_.executor_.run(
      runner_.model_.weights(), {.rows = runner_.rows_,
                                 .first_layer = layers.first,
                                 .end_layer = layers.end > 0 ? layers.end : runner_.model_.info().layers,
                                 .threads = threads_,
                                 .stop = stop,
                                 .traffic = &runner_.counters_.current()});
  runner_.rows_.clear();
  return finished;
}

BatchContext PassLock::encoder_context() {
  runner_.verify_once();
  runner_.workers_.set_cpus(runner_.settings().prompt.cpus);
  threads_ = runner_.settings().prompt.threads;
  return {runner_.executor_,
          {runner_.row_outputs_.as<float>(), state_stride()},
          threads_,
          runner_.counters_.current()};
}

void PassLock::commit_path(std::span<const int> indices) {
  runner_.executor_.commit_path(runner_.model_.weights(),
                                {.rows = runner_.rows_, .end_layer = runner_.model_.info().layers}, indices);
  runner_.rows_.clear();
}

std::span<float> PassLock::verification_logits(int row) const {
  const std::size_t count = runner_.model_.info().vocabulary;
  return {runner_.row_outputs_.as<float>() + row * count, count};
}

float* PassLock::verification_state(int row) const {
  return verification_logits(speculative::kMaxRows).data() +
         row * tensor::stride_for(runner_.executor_.plan().boundary_width);
}

}  // namespace kinglet::runtime
