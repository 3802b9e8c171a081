// Log-probabilities of a reply's tokens, and scores of whole texts.
package kinglet

import java.nio.ByteBuffer
import java.nio.ByteOrder

/** A token's natural log-probability under the model alone. [top] has the likeliest tokens in its place. */
class Logprob internal constructor(buffer: ByteBuffer) {
    val token = buffer.int
    val logprob = buffer.float

    /** Not always whole UTF-8 characters. */
    val bytes = ByteArray(buffer.int).also { buffer.get(it) }
    val top: List<Logprob> = buffer.logprobs()
    val text get() = bytes.decodeToString()
}

/** [probability] is among the texts that were scored together. */
class Score internal constructor(val logprob: Double, val probability: Double, val tokens: Int)

internal fun ByteArray.buffer(): ByteBuffer = ByteBuffer.wrap(this).order(ByteOrder.nativeOrder())
internal fun ByteBuffer.logprobs(): List<Logprob> = List(int) { Logprob(this) }

internal suspend fun scoreTexts(isChat: Boolean, owner: Long, text: String?, texts: List<String>, onProgress: (Double) -> Unit) =
    withProgress(onProgress) { callback ->
        Native.scoreTexts(isChat, owner, text?.utf8(), texts.utf8(), callback).toList().chunked(3) { Score(it[0], it[1], it[2].toInt()) }
    }
