// Manages the matcher's sets of parse states. The transitions are in matcher_rules.cpp.
#include "text/grammar/matcher.h"

#include <algorithm>

namespace kinglet::text::grammar {
namespace {

// Every state can be completed on its own, so dropping those past a limit only narrows the choice.
constexpr std::size_t kMaxPlacesInLevel = kMaxAlternatives + 4;
constexpr std::size_t kMaxPlaces = 4096;
constexpr std::size_t kMaxParents = kMaxPlacesInLevel * (kMaxJsonDepth + 2) + kMaxPlaces;

}  // namespace

Matcher::Matcher(Grammar grammar) : grammar_(std::move(grammar)) {
  places_.reserve(kMaxPlaces);
  parents_.reserve(kMaxParents);
  moves_.reserve(kMaxParents);
  resumed_.reserve(kMaxPlacesInLevel);
  levels_.reserve(kMaxTried + 1);
  places_.push_back({.phase = grammar_.allows_prose ? Phase::kProse : Phase::kStart});
  levels_.push_back({0, 0});
}

bool Matcher::try_byte(char byte) {
  const std::size_t first = levels_.back().first_place;
  const std::size_t end = places_.size();
  levels_.push_back({end, parents_.size()});
  resumed_.clear();
  for (std::size_t index = first; index < end; ++index) advance(places_[index], byte);
  if (places_.size() > end) return true;
  levels_.pop_back();
  return false;
}

void Matcher::keep_tried(int bytes) {
  if (bytes >= tried()) return;
  places_.resize(levels_[bytes + 1].first_place);
  parents_.resize(levels_[bytes + 1].parents);
  levels_.resize(bytes + 1);
}

bool Matcher::accept(std::string_view bytes) {
  keep_tried(0);
  for (const char byte : bytes) {
    if (!try_byte(byte)) return false;
    places_.erase(places_.begin(), places_.end() - std::ssize(current()));
    levels_.resize(1);
    forget_unused_parents();
  }
  return true;
}

void Matcher::forget_unused_parents() {
  constexpr int kUnused = -1;
  moves_.assign(parents_.size(), kUnused);
  for (const Place& place : places_) {
    for (int at = place.parent; at >= 0 && moves_[at] == kUnused; at = parents_[at].parent) moves_[at] = at;
  }
  const auto follow = [&](Place& place) { place.parent = place.parent < 0 ? -1 : moves_[place.parent]; };
  int kept = 0;
  for (std::size_t at = 0; at < parents_.size(); ++at) {
    if (moves_[at] == kUnused) continue;
    moves_[at] = kept;
    follow(parents_[kept++] = parents_[at]);
  }
  parents_.resize(kept);
  std::ranges::for_each(places_, follow);
}

void Matcher::add(const Place& place) {
  if (places_.size() < kMaxPlaces && current().size() < kMaxPlacesInLevel) places_.push_back(place);
}

// Alternatives that end on the same byte resume their parent only once.
void Matcher::end_value(const Place& place) {
  if (resumed_.size() == kMaxPlacesInLevel || std::ranges::count(resumed_, place.parent) > 0) return;
  resumed_.push_back(place.parent);
  add(parents_[place.parent]);
}

bool Matcher::fits(const Place& place, RuleId rule) const {
  return rule != kNoRule && place.depth + grammar_.rules[rule].depth < kImpossible;
}

void Matcher::start_value(RuleId rule, const Place& after, char byte) {
  if (!fits(after, rule) || parents_.size() == kMaxParents) return;
  const std::size_t before = places_.size();
  const auto parent = static_cast<int>(parents_.size());
  parents_.push_back(after);
  const Rule& whole = grammar_.rules[rule];
  for (const RuleId part :
       whole.kind == Rule::Kind::kChoice ? std::span(whole.parts) : std::span<const RuleId>(&rule, 1)) {
    if (fits(after, part)) advance({.rule = part, .parent = parent, .depth = after.depth}, byte);
  }
  if (places_.size() == before) parents_.pop_back();
}

bool Matcher::may_end() const {
  return std::ranges::any_of(current(), [](const Place& place) {
    return place.phase == Phase::kDone || place.phase == Phase::kProse || place.phase == Phase::kBetweenCalls;
  });
}

bool Matcher::must_end() const { return current().size() == 1 && current()[0].phase == Phase::kDone; }

bool Matcher::is_in_number() const {
  return std::ranges::any_of(current(), [&](const Place& place) {
    return place.phase == Phase::kInside && grammar_.rules[place.rule].kind == Rule::Kind::kNumber;
  });
}

int Matcher::room() const {
  int room = 0;
  for (const Place& place : current()) {
    if (place.phase == Phase::kProse) return INT_MAX;
    if (place.phase != Phase::kInside || !place.character.is_whole()) continue;
    const Rule& rule = grammar_.rules[place.rule];
    if (rule.kind == Rule::Kind::kString) room = std::max(room, rule.most - place.count);
  }
  return room;
}

}  // namespace kinglet::text::grammar
