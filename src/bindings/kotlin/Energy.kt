// Energy meters, thermal state, traffic counters and tuning results.
package kinglet

enum class Thermal { NOMINAL, FAIR, SERIOUS, CRITICAL }

enum class TuneGoal { SPEED, ENERGY }

/** In BatteryManager's own units and sign, whichever those are. */
class BatteryReading(val current: Int, val voltage: Int, val charging: Boolean)

/** An energy meter that the app supplies. It is read about ten times a second. */
class Meter private constructor(internal val kind: Int, internal val read: () -> DoubleArray) {
    companion object {
        /** [read] returns the joules used since any fixed moment. */
        fun joules(read: () -> Double) = Meter(1) { doubleArrayOf(read()) }

        fun battery(read: () -> BatteryReading) =
            Meter(2) { with(read()) { doubleArrayOf(current.toDouble(), voltage.toDouble(), if (charging) 1.0 else 0.0) } }
    }
}

/** The native side asks for a reading's fields in order. */
internal fun Native.Callback.with(source: Meter?) = object : Native.Callback by this {
    private var reading = DoubleArray(0)

    override fun meter(field: Int): Double {
        if (field == 0) reading = source!!.read()
        return reading[field]
    }
}

class PhaseTraffic internal constructor(numbers: List<Double>) {
    val bytes = numbers[0].toLong()
    val operations = numbers[1].toLong()
    val tokens = numbers[2].toLong()
    val seconds = numbers[3]
    val modelledJoules = numbers[4]
}

class Traffic internal constructor(numbers: DoubleArray) {
    val prompt = PhaseTraffic(numbers.take(5))
    val decoding = PhaseTraffic(numbers.drop(5))
}

class EnergyUse internal constructor(numbers: DoubleArray) {
    val prefillTokensPerSecond = numbers[0]
    val decodeTokensPerSecond = numbers[1]
    val prefillJoulesPerToken = numbers[2]
    val decodeJoulesPerToken = numbers[3]
    val idleWatts = numbers[4]
    val measured = numbers[5] != 0.0
}

class Tuning internal constructor(numbers: DoubleArray) {
    val threads = numbers[0].toInt()
    val promptThreads = numbers[1].toInt()
    val promptChunk = numbers[2].toInt()
    val prefillTokensPerSecond = numbers[3]
    val decodeTokensPerSecond = numbers[4]
}
