#include "quantize/calibration/held_out_text.h"

namespace kinglet::quantize {
namespace {

constexpr std::string_view kProse =
    R"(Ilse Marit Okonkwo (12 June 1921 – 3 February 1998) was a geologist and broadcaster, best known for mapping the volcanic islands of the southern ocean. The daughter of a ship's surgeon, she left school at fifteen and worked as a typist until a scholarship allowed her to study chemistry. Her first paper, on the age of basalt cliffs, was rejected by three journals before it appeared in 1952; it is now regarded as early evidence that the sea floor spreads.

Between 1956 and 1964 she led five expeditions. The third nearly ended in disaster when a cyclone with winds of 140 km/h drove the supply vessel onto a reef, leaving eleven people with food for a fortnight. They were rescued by a naval patrol after 33 days. An inquiry cleared the captain but criticised the institute, which had ignored two warnings from the weather bureau, and its chairman resigned the following spring.

Her later career was spent mostly in radio. Reviewers praised her plain style, though several colleagues complained that she exaggerated the risk of earthquakes in order to attract funding. She also wrote a novel, two plays and the libretto of an opera that closed after four performances. In a memoir, her son recalled a household where "the piano was used for storing rocks, and nobody ever found the stamps".

The largest of the islands has an area of 212 square kilometres and no permanent population. Its cathedral, a wooden building put up by whalers, was destroyed by fire and rebuilt in stone with money raised by public subscription. Rats introduced in the nineteenth century wiped out most of the ground-nesting species, but numbers have recovered since a poisoning campaign, and the territory was declared a nature reserve under an international treaty. Fishing rights in the surrounding waters are still claimed by two neighbouring states, whose forces exchanged fire there briefly during a border dispute.

A video game loosely based on the shipwreck was released for consoles to mixed reviews. Players control one of six survivors, each with different skills, and must ration fuel while exploring caves. It sold fewer copies than the publisher had forecast, and a planned sequel was cancelled.)";

constexpr std::string_view kChat[] = {
    "My bike makes a clicking noise whenever I pedal uphill. What should I check first?",
    R"(A click under load usually comes from something that is slightly loose. Start with the cheapest causes:

- **Pedals:** take them off, grease the threads and tighten them again.
- **Chain:** look for a stiff link by turning the cranks backwards.
- **Saddle:** if the noise stops when you stand up, the seat post is to blame.

If none of that helps, ask a mechanic to look at the bearings.)",
    "ok, it was the saddle! Different question: our club has 84 members and 3/7 of them voted. How many "
    "didn't?",
    "One seventh of 84 is 12, so 36 members voted and the other 48 did not.",
    "Turn that into a JavaScript helper, please.",
    R"(```javascript
function abstentions(members, turnout) {
  if (turnout < 0 || turnout > 1) throw new RangeError("turnout must be between 0 and 1");
  return Math.round(members * (1 - turnout));
}
```

Rounding keeps the result a whole number of people.)",
    "Now draft a friendly reminder for the newsletter, and suggest why so few of them bothered.",
    R"(Hello riders! Fewer than half of us took part in last month's ballot, and we would love to hear from everyone next time. Voting takes two minutes, and it decides where the summer tour goes.

As for the reasons, people tend to skip a vote when the deadline is unclear, when the choices look alike, or when they assume that the outcome is already settled. A single question with a link at the top of the message often works better than a long agenda.)",
    "Is it true that we only use ten percent of our brains?",
    "No, that is a myth. Scans show activity in nearly every region over the course of a day, and damage to "
    "even a small area can affect speech, memory or movement.",
};

}  // namespace

std::string_view held_out_prose() { return kProse; }
std::span<const std::string_view> held_out_chat() { return kChat; }

}  // namespace kinglet::quantize
