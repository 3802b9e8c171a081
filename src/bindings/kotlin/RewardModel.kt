// Reward models, which score replies, and the candidates of best-of-N.
package kinglet

import java.io.File

class Candidate internal constructor(val message: Message, val score: Float, val finishReason: FinishReason, val logprobs: List<Logprob>)

class RewardModel private constructor(id: Long) : Handle(Native.Kind.REWARD, id) {
    suspend fun score(messages: List<Message>, replies: List<String>, onProgress: (Double) -> Unit = {}) =
        withProgress(onProgress) { callback ->
            FloatArray(replies.size).also { Native.score(id, messages.fields(), messages.callCounts(), replies.utf8(), it, callback) }.toList()
        }

    companion object {
        fun open(model: Model, file: File) = RewardModel(Native.openReward(model.id, file.utf8(), false, -1, 0, 0))
        fun open(model: Model, region: Region) = with(region) { RewardModel(Native.openReward(model.id, null, true, descriptor, offset, length)) }

        /** For a packed sequence classifier. */
        fun fromModel(model: Model) = RewardModel(Native.openReward(model.id, null, false, -1, 0, 0))
    }
}
