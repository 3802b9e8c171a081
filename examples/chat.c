// A streamed chat in the terminal, through the C interface. Make its model with `kinglet pack`.
#include <kinglet/c.h>
#include <stdio.h>
#include <string.h>

static kinglet_status answer(kinglet_chat chat, const char* line) {
  kinglet_reply_options options = kinglet_default_reply_options();
  options.max_tokens = 256;
  kinglet_reply reply;
  kinglet_status status = kinglet_chat_send(chat, line, strcspn(line, "\n"), &options, &reply);
  if (status != KINGLET_OK) return status;
  kinglet_event event = {.size = sizeof event};
  while ((status = kinglet_reply_next(reply, &event)) == KINGLET_OK && event.kind != KINGLET_EVENT_END) {
    if (event.kind == KINGLET_EVENT_TEXT) fwrite(event.text.data, 1, event.text.size, stdout);
    fflush(stdout);
  }
  putchar('\n');
  kinglet_reply_close(reply);
  return status;
}

int main(int argc, char** argv) {
  kinglet_model model = {0};
  kinglet_chat chat = {0};
  kinglet_status status = kinglet_model_open(argc == 2 ? argv[1] : NULL, NULL, &model);
  if (status == KINGLET_OK) status = kinglet_chat_create(model, NULL, &chat);
  for (char line[4096]; status == KINGLET_OK && fgets(line, sizeof line, stdin);) status = answer(chat, line);
  if (status != KINGLET_OK) fprintf(stderr, "error: %s\n", kinglet_last_error());
  kinglet_chat_close(chat);
  kinglet_model_close(model);
  return status != KINGLET_OK;
}
