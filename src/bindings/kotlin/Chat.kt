// Chats: messages, tools, options, and saving and restoring.
package kinglet

import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.withContext
import java.io.File
import java.io.InputStream
import java.io.OutputStream

data class Tool(val name: String, val description: String = "", val parameters: String = "")
data class ToolCall(val name: String, val arguments: String, val id: String = "")
data class Message(
    val role: String, val content: String, val thinking: String = "", val toolCalls: List<ToolCall> = emptyList(),
    val toolCallId: String = "",
)

enum class CachePolicy { DEFAULT, TIERED, MERGE, WINDOW, FULL }

class ScaledAdapter(val adapter: Adapter, val scale: Float = 1f)

class ChatOptions(
    val system: String? = null,
    val tools: List<Tool> = emptyList(),
    val thinking: Boolean? = null,
    val context: Int = 0,
    val cacheBudget: Long = 0,
    val cachePolicy: CachePolicy = CachePolicy.DEFAULT,
    val lookup: Boolean = true,
    val draft: Draft? = null,
    val adapters: List<ScaledAdapter> = emptyList(),
)

class CacheStatus internal constructor(numbers: DoubleArray) {
    val budget = numbers[0].toLong()
    val bytes = numbers[1].toLong()
    val context = numbers[2].toInt()
    val compressed = numbers[3] != 0.0
    val merged = numbers[4] != 0.0
}

class Restored internal constructor(numbers: DoubleArray) {
    val rebuilt = numbers[0] != 0.0
    val hasReply = numbers[1] != 0.0
    val otherAdapters = numbers[2] != 0.0
}

/** Thread-safe. While a reply is running, calls wait for its next event. */
class Chat private constructor(id: Long) : Handle(Native.Kind.CHAT, id) {
    constructor(model: Model, options: ChatOptions = ChatOptions()) : this(
        with(options) {
            Native.createChat(
                model.id, system?.utf8(), tools.flatMap { listOf(it.name, it.description, it.parameters) }.utf8(),
                listOf(null, true, false).indexOf(thinking), context, cacheBudget, cachePolicy.ordinal, lookup,
                draft?.id ?: 0, adapters.ids(), adapters.scales(),
            )
        },
    )

    fun send(text: String, options: ReplyOptions = ReplyOptions()) = Reply(Native.Start.SEND, id, text, options)
    fun respond(options: ReplyOptions = ReplyOptions()) = Reply(Native.Start.RESPOND, id, null, options)
    fun regenerate(options: ReplyOptions = ReplyOptions()) = Reply(Native.Start.REGENERATE, id, null, options)
    fun continueReply(options: ReplyOptions = ReplyOptions()) = Reply(Native.Start.CONTINUE, id, null, options)
    fun resume() = Reply(Native.Start.RESUME, id, null, ReplyOptions())

    /** Best-of-N. The best comes first, and joins the history. Null [text] answers the history as it is. */
    suspend fun bestOf(
        text: String?, count: Int = 4, reward: RewardModel? = null, options: ReplyOptions = ReplyOptions(),
        onProgress: (Double) -> Unit = {},
    ) = withProgress(onProgress) { callback ->
        val out = FloatArray(2 * count.coerceIn(0, 64))
        val fields = with(options) {
            Native.bestOf(id, text?.utf8(), count, reward?.id ?: 0, named.names, named.values, seed ?: 0, stop.utf8(), schema?.utf8(), biases, out, callback)
        }
        val logprobs = fields[0].buffer()
        fields.copyOfRange(1, fields.size).toMessages().mapIndexed { at, message ->
            Candidate(message, out[2 * at], FinishReason.of(out[2 * at + 1]), logprobs.logprobs())
        }
    }

    /** Scores whole [replies] to [text] or, if it is null, to the history, which stays as it is. */
    suspend fun score(text: String?, replies: List<String>, onProgress: (Double) -> Unit = {}) =
        scoreTexts(true, id, text, replies, onProgress)

    fun keep(reply: Message) = listOf(reply).let { Native.keep(id, it.fields(), it.callCounts()) }

    var messages: List<Message>
        get() = Native.messages(id).toMessages()
        set(value) = Native.setMessages(id, value.fields(), value.callCounts())

    fun countTokens(messages: List<Message>) = Native.countTokens(id, messages.fields(), messages.callCounts())
    fun setAdapters(adapters: List<ScaledAdapter>) = Native.setAdapters(id, adapters.ids(), adapters.scales())
    val cacheStatus: CacheStatus get() = CacheStatus(Native.cacheStatus(id))
    fun setCacheBudget(bytes: Long) = Native.setCacheBudget(id, bytes)

    suspend fun fork() = opening { Chat(Native.fork(id)) }
    suspend fun save(file: File) = withContext(Dispatchers.IO) { Native.saveChat(id, file.utf8(), null) }
    suspend fun restore(file: File) = withContext(Dispatchers.IO) { Restored(Native.restoreChat(id, file.utf8(), null)) }

    /** These two leave the stream open. */
    suspend fun save(stream: OutputStream) = withContext(Dispatchers.IO) {
        Native.saveChat(id, null, object : Native.Callback {
            override fun write(bytes: ByteArray) = stream.write(bytes)
        })
    }

    suspend fun restore(stream: InputStream) = withContext(Dispatchers.IO) {
        Restored(Native.restoreChat(id, null, object : Native.Callback {
            override fun read(room: ByteArray) = stream.read(room)
        }))
    }
}

private fun List<ScaledAdapter>.ids() = LongArray(size) { this[it].adapter.id }
private fun List<ScaledAdapter>.scales() = FloatArray(size) { this[it].scale }

private fun Array<ByteArray>.toMessages(): List<Message> {
    val fields = map { it.decodeToString() }.iterator()
    return buildList {
        while (fields.hasNext()) {
            val calls = fields.next().toInt()
            val (role, content, thinking, callId) = List(4) { fields.next() }
            add(Message(role, content, thinking, List(calls) { ToolCall(fields.next(), fields.next(), fields.next()) }, callId))
        }
    }
}

internal fun List<Message>.callCounts() = IntArray(size) { this[it].toolCalls.size }
internal fun List<Message>.fields() = flatMap { message ->
    listOf(message.role, message.content, message.thinking, message.toolCallId) +
        message.toolCalls.flatMap { listOf(it.name, it.arguments, it.id) }
}.utf8()
