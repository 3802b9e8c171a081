#include "support/trained.h"

#include <array>
#include <random>

#include "base/file.h"

namespace kinglet::testing {
namespace {

std::filesystem::path train_once(const std::string& file, const std::function<Result<Trainer>()>& create) {
  static const TempFolder kFolder;
  std::filesystem::path path = kFolder / file;
  if (!std::filesystem::exists(path)) unwrap(train_to_end(create()).write(path));
  return path;
}

}  // namespace

std::string foreign_text(int lines, unsigned seed) {
  constexpr std::array kWords = {"dryw", "gwrych", "llwyd", "ծիտ", "թփում", "երգում"};
  std::mt19937 random(seed);
  std::string text;
  for (int word = 1; word <= 8 * lines; ++word)
    text += kWords[random() % kWords.size()] + std::string(word % 8 == 0 ? ".\n" : " ");
  return text;
}

std::vector<Preference> bird_preferences(int count, unsigned seed) {
  std::mt19937 random(seed);
  const auto reply = [&](const char* bird) { return fmt::format("{} {} {}", random() % 10, bird, bird); };
  std::vector<Preference> preferences(count);
  for (Preference& pair : preferences)
    pair = {{{"user", fmt::format("Bird {}?", random() % 100)}}, reply("wren"), reply("crow")};
  return preferences;
}

Trainer train_to_end(Result<Trainer> created) {
  Trainer trainer = unwrap(std::move(created));
  while (!unwrap(trainer.step()).finished) {
  }
  return trainer;
}

std::string checkpoint_of(const Trainer& trainer) {
  const TempFolder folder;
  unwrap(trainer.save(folder / "state"));
  return read_file(folder / "state", 10_MB);
}

std::filesystem::path vocabulary_path(const std::string& name, bool input_only) {
  return train_once(fmt::format("{}-{}.vocabulary", name, input_only), [&] {
    return Trainer::for_vocabulary(open_model(name, "8"), std::array{foreign_text(10)},
                                   {.tokens = 21, .input_only = input_only, .steps = 2});
  });
}

std::filesystem::path reward_path(const std::string& name, int rank) {
  return train_once(fmt::format("{}-{}.reward", name, rank), [&] {
    return Trainer::for_reward(open_model(name, "8"), bird_preferences(6),
                               {.rank = rank, .batch_tokens = 128, .steps = 3});
  });
}

}  // namespace kinglet::testing
