// Training on and continuing <think> blocks, for each way that chat templates render or drop them.
#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/scripted_model.h"
#include "runtime/transcript.h"
#include "train/corpus.h"

namespace kinglet::testing {
namespace {

using Ending = runtime::Transcript::Ending;

struct Form {
  const char* name;
  const char* reply;       // how the template renders an assistant message
  const char* opening;     // what its generation prompt adds
  const char* in_thought;  // what the model sees of unfinished thinking
  const char* thought;     // and of finished thinking
};

constexpr const char* kDropping = "{{ m.content.split('</think>')[-1] }}";
constexpr Form kForms[] = {
    {"reasoning_content",
     "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}",
     "", "<think>\nHm.", "<think>\nHm.\n</think>\n\n"},
    {"thinking", "{% if m.thinking is defined %}<think>{{ m.thinking }}</think>{% endif %}{{ m.content }}",
     "", "<think>Hm.", "<think>Hm.</think>"},
    {"inline", "{{ m.content }}", "", "<think>\nHm.", "<think>\nHm.\n</think>\n"},
    {"dropped", kDropping, "", "<think>\nHm.", "<think>\nHm.\n</think>\n\n"},
    {"dropped and opened", kDropping, "<think>\n", "<think>\nHm.", "<think>\nHm.\n</think>\n\n"},
    {"dropped and switched off", kDropping, "<think>\n</think>", "<think>\nHm.",
     "<think>\nHm.\n</think>\n\n"},
};

Model model_with(const Form& form) {
  return scripted_model({{"<think>", "Hm.", "\nSo.", "</think>", "Yes", ", two."},
                         fmt::format("{{% for m in messages %}}{{% if m.role == 'user' %}}<|im_start|>"
                                     "{{{{ m.content }}}}:{{% else %}}{}<|im_end|>{{% endif %}}{{% endfor %}}"
                                     "{{% if add_generation_prompt %}}{}{{% endif %}}",
                                     form.reply, form.opening)});
}

std::string trained_text(const Model& model, const Message& reply) {
  const train::Corpus corpus =
      train::read_corpus(*runtime::Access::engine(model), {.chats = {{{"user", "Go"}, reply}}}, 99);
  EXPECT_EQ(
      corpus.loss_mask.at(std::ranges::find(corpus.tokens, Script::kFirstId + 1) - corpus.tokens.begin()), 1);
  EXPECT_EQ(std::ranges::count(corpus.tokens, Script::kFirstId + 3), 1);
  return unwrap(model.detokenize(corpus.tokens));
}

TEST(ThinkingForms, AreTrainedOn) {
  for (const Form& form : kForms) {
    SCOPED_TRACE(form.name);
    const Model model = model_with(form);
    const std::string expected = fmt::format("<|im_start|>Go:{}Yes<|im_end|>", form.thought);
    EXPECT_EQ(trained_text(model, {"assistant", "Yes", "Hm."}), expected);
    EXPECT_EQ(trained_text(model, {"assistant", form.thought + std::string("Yes")}), expected);
  }
}

TEST(ThinkingForms, AreContinuedInTheThinkingAndAfterIt) {
  for (const Form& form : kForms) {
    SCOPED_TRACE(form.name);
    const Model model = model_with(form);
    const runtime::Transcript transcript(*runtime::Access::engine(model));
    Chat chat = unwrap(Chat::create(model));
    const auto continued = [&](const Message& start, const std::string& seen) {
      const std::vector<Message> messages = {{"user", "Go"}, start};
      EXPECT_EQ(unwrap(model.detokenize(transcript.encode(0, messages, Ending::kContinueLast).ids)),
                "<|im_start|>Go:" + seen);
      unwrap(chat.set_messages(messages));
      tokens_of(chat.continue_reply({.temperature = 0}));
      return chat.messages().back();
    };
    EXPECT_EQ(continued({"assistant", "", "Hm."}, form.in_thought),
              (Message{"assistant", "Yes, two.", "Hm.\nSo."}));
    EXPECT_EQ(continued({"assistant", "Yes", "Hm."}, form.thought + std::string("Yes")),
              (Message{"assistant", "Yes, two.", "Hm."}));
  }
}

TEST(ThinkingForms, EarlierTurnsShowWhatTheTemplateKeeps) {
  const std::vector<Message> chat = {{"user", "Go"}, {"assistant", "Yes", "Hm.</think>"}, {"user", "On"}};
  const auto prompt = [&](const Model& model) {
    return runtime::Transcript(*runtime::Access::engine(model))
        .encode(0, chat, Ending::kGenerationPrompt)
        .ids;
  };
  const Model reading = model_with(kForms[1]);
  EXPECT_EQ(unwrap(reading.detokenize(prompt(reading))),
            "<|im_start|>Go:<think>Hm.</think></think>Yes<|im_end|><|im_start|>On:");
  EXPECT_EQ(std::ranges::count(prompt(reading), Script::kFirstId + 3), 1);
  const Model dropping = model_with(kForms[4]);
  EXPECT_EQ(unwrap(dropping.detokenize(prompt(dropping))),
            "<|im_start|>Go:Yes<|im_end|><|im_start|>On:<think>\n");
}

}  // namespace
}  // namespace kinglet::testing
