// A streamed chat in the terminal. Make its model with `kinglet pack`.
#include <kinglet/kinglet.h>

#include <iostream>
#include <string>

using namespace kinglet::literals;

static int report(const std::string& message) {
  std::cerr << "error: " << message << '\n';
  return 1;
}

int main(int argc, char** argv) {
  if (argc != 2) return report("give one .kinglet file");
  auto model = kinglet::Model::open(argv[1], {.memory = 1500_MB});
  if (!model) return report(model.error().message());
  auto chat = kinglet::Chat::create(*model, {.system = "Be brief."});
  if (!chat) return report(chat.error().message());

  for (std::string line; std::cout << "> " && std::getline(std::cin, line);) {
    auto reply = chat->send(line, {.max_tokens = 256});
    if (!reply) return report(reply.error().message());
    // The model runs only inside next(), so an app pauses it by not calling next().
    while (auto event = reply->next()) {
      if (event->kind == kinglet::Event::Kind::kText) std::cout << event->text << std::flush;
    }
    std::cout << '\n';
    if (auto status = reply->status(); !status) return report(status.error().message());
  }
}
