package kinglet

import java.io.File

class TrainingData(val texts: List<String> = emptyList(), val chats: List<List<Message>> = emptyList())

class TrainerOptions(
    val rank: Int = 4,
    val placement: String = "attention",
    val virtualTokens: Int = 0,
    val batchTokens: Int = 512,
    val steps: Int = 0,
    val learningRate: Float = 0f,
    val seed: Long = 0,
)

class TrainingStatus internal constructor(numbers: DoubleArray) {
    val steps = numbers[0].toInt()
    val finished = numbers[1] != 0.0
    val tokens = numbers[2].toLong()
    val passes = numbers[3]
    val loss = numbers[4]
    val heldOutBefore = numbers[5]
    val heldOutBest = numbers[6]
}

/** Closing it closes its adapter. */
class TrainedAdapter internal constructor(numbers: DoubleArray) : AutoCloseable {
    val adapter = Adapter(numbers[0].toLong())
    val heldOutBefore = numbers[1]
    val heldOutAfter = numbers[2]
    val improved = numbers[3] != 0.0

    override fun close() = adapter.close()
}

/** A step that is cancelled loses nothing, and can be made again. */
class Trainer(model: Model, data: TrainingData, options: TrainerOptions = TrainerOptions()) :
    Handle(Native.Kind.TRAINER, create(model, data, options)) {
    suspend fun step(onProgress: (Double) -> Unit = {}) = withProgress(onProgress) { TrainingStatus(Native.step(id, it)) }
    suspend fun result(onProgress: (Double) -> Unit = {}) = opening { TrainedAdapter(Native.result(id, reporting(onProgress))) }

    fun pause() = Native.pause(id)
    fun save(file: File) = Native.saveTrainer(id, file.utf8())
    fun restore(file: File) = Native.restoreTrainer(id, file.utf8())
}

private fun create(model: Model, data: TrainingData, options: TrainerOptions) = with(options) {
    val messages = data.chats.flatten()
    Native.createTrainer(
        model.id, data.texts.utf8(), messages.fields(), messages.callCounts(), data.chats.map { it.size }.toIntArray(),
        rank, virtualTokens, placement.utf8(), batchTokens, steps, learningRate, seed,
    )
}
