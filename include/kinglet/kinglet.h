// All of Kinglet's public interface.
#pragma once

#include "kinglet/adapter.h"
#include "kinglet/cache.h"
#include "kinglet/chat.h"
#include "kinglet/draft.h"
#include "kinglet/energy.h"
#include "kinglet/model.h"
#include "kinglet/pack.h"
#include "kinglet/reply.h"
#include "kinglet/result.h"
#include "kinglet/reward.h"
#include "kinglet/session.h"
#include "kinglet/state.h"
#include "kinglet/threads.h"
#include "kinglet/traffic.h"
#include "kinglet/trainer.h"
#include "kinglet/types.h"
