// Fine-tunes a LoRA adapter on a file of someone's writing, and continues one prompt without and with it.
// Stop it at any time: the next run resumes from its checkpoint.
#include <kinglet/kinglet.h>

#include <fstream>
#include <iostream>
#include <sstream>
#include <string>

using namespace kinglet::literals;

static int report(const std::string& message) {
  std::cerr << "error: " << message << '\n';
  return 1;
}

static kinglet::Result<std::string> continuation(const kinglet::Model& model, const std::string& opening,
                                                 const kinglet::SessionOptions& options) {
  auto prompt = model.tokenize(opening);
  if (!prompt) return prompt.error();
  auto session = kinglet::Session::create(model, options);
  if (!session) return session.error();
  auto reply = session->generate(*prompt, {.repetition_penalty = 1.1F, .seed = 1, .max_tokens = 60});
  if (!reply) return reply.error();
  while (reply->next()) {
  }
  if (auto status = reply->status(); !status) return status.error();
  return std::string(reply->text());
}

int main(int argc, char** argv) {
  if (argc != 5) return report("give a .kinglet file, a text file, the adapter to write, and an opening");
  auto model = kinglet::Model::open(argv[1], {.memory = 1500_MB});
  if (!model) return report(model.error().message());
  std::ostringstream text;
  if (!(text << std::ifstream(argv[2]).rdbuf()))
    return report(std::string("cannot read any text from ") + argv[2]);

  auto trainer = kinglet::Trainer::create(*model, {.texts = {text.str()}}, {.steps = 60});
  if (!trainer) return report(trainer.error().message());
  const std::string checkpoint = std::string(argv[3]) + ".checkpoint";
  if (std::ifstream(checkpoint)) {
    if (auto restored = trainer->restore(checkpoint); !restored) return report(restored.error().message());
  }
  // An app would step while the phone charges, and call save() and pause() when it goes to the background.
  while (!trainer->status().finished) {
    auto status = trainer->step();
    if (!status) return report(status.error().message());
    if (status->steps % 10 != 0) continue;
    std::cout << "Step " << status->steps << ", loss " << status->loss << '\n' << std::flush;
    if (auto saved = trainer->save(checkpoint); !saved) return report(saved.error().message());
  }

  auto trained = trainer->result();
  if (!trained) return report(trained.error().message());
  std::cout << "Held-out loss: " << trained->held_out_before << " before, " << trained->held_out_after
            << " after\n";
  if (!trained->improved) return report("the model is better without the adapter");
  if (auto saved = trained->adapter.save(argv[3]); !saved) return report(saved.error().message());

  for (const float scale : {0.0F, 1.0F}) {
    auto written = continuation(*model, argv[4], {.adapters = {{trained->adapter, scale}}});
    if (!written) return report(written.error().message());
    std::cout << (scale == 0 ? "\nWithout:\n" : "\nWith:\n") << argv[4] << *written << '\n';
  }
}
