// The C API for reward models.
#include "bindings/c/arguments.h"

using namespace kinglet;
using namespace kinglet::bindings;

kinglet_status kinglet_reward_open(kinglet_model model, const char* path, kinglet_reward* reward) {
  return call(
      [&] { open(required(reward, "reward"), unwrap(RewardModel::open(*find(model), path_of(path)))); });
}

kinglet_status kinglet_reward_open_descriptor(kinglet_model model, int descriptor, uint64_t offset,
                                              uint64_t length, kinglet_reward* reward) {
  return call([&] {
    open(required(reward, "reward"), unwrap(RewardModel::open(*find(model), descriptor, offset, length)));
  });
}

kinglet_status kinglet_reward_from_model(kinglet_model model, kinglet_reward* reward) {
  return call([&] { open(required(reward, "reward"), unwrap(RewardModel::from_model(*find(model)))); });
}

kinglet_status kinglet_reward_score(kinglet_reward reward, const kinglet_message* messages,
                                    size_t message_count, const kinglet_text* replies, size_t reply_count,
                                    kinglet_progress progress, void* context, float* scores) {
  return call([&] {
    list_of(scores, reply_count, "scores");
    const std::vector<float> impl = unwrap(find(reward)->score(to_messages(messages, message_count),
                                                               to_texts(replies, reply_count, "replies"),
                                                               to_progress(progress, context)));
    std::copy(impl.begin(), impl.end(), scores);
  });
}

kinglet_status kinglet_reward_close(kinglet_reward reward) { return close(reward); }
