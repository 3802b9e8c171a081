// The requests that a model answers for its n-gram table. They are short, since only the replies are used,
// and they differ in subject and form, so that any first few cover common phrases.
#pragma once

#include <string_view>

namespace kinglet::quantize {

// One on each line.
constexpr std::string_view kNgramPrompts = R"(Who was Marie Curie, and why is she remembered?
Write a Python function that merges two sorted lists, and explain it.
A baker sells 24 rolls a day at $3 each and spends $15 a day. What is her weekly profit?
Write an email asking a colleague to move our meeting.
Report on a city council's vote, as a newspaper would.
Give me some tips for sleeping better.
Tell a short story about a girl who finds a key.
How do vaccines work?
Summarize the plot of a famous film.
What caused the First World War?
Compare renting a home with buying one.
Solve 3x + 7 = 25 step by step.
Plan a weekend in Lisbon for me.
Write a news item about a football match.
I had a bad day at work. Can we talk?
What is machine learning used for?
Describe the geography and population of Canada.
How do I make vegetable soup?
Write a news item about a police investigation.
Tom has twice as many books as Ann, who has 14. He gives away a quarter. How many are left?
Write a blog post about learning an instrument.
How does the United States elect its president?
Write a JavaScript function that checks a password.
What are the main effects of climate change?
Tell me about a well-known band and its albums.
Pretend that you are a ship's captain, and greet me.
Summarize a study on diet and health.
How can a small business find more customers?
What is the probability of two sixes with two dice?
Explain how the solar system formed.
Describe a popular television series and its cast.
Is it ever right to lie? Give both sides.
Write a review of a new phone.
What is inflation, and what do central banks do about it?
Give an example of a user record in JSON, and describe its fields.
Write a poem about autumn.
A train covers 180 miles in 3 hours. How long do 300 miles take?
Tell me about the Roman Empire.
My laptop will not connect to the network. What should I do?
Write a news item about a company's results.
What does the heart do?
Write a cover letter for a teaching job.
What will the weather be tomorrow?
Explain the themes of a classic novel.
Write a C++ program that counts the words in a file.
Give me useful phrases for a trip to France, with their meanings.
Write an interview with a mother about her family.
Explain a court case that changed the law.)";

}  // namespace kinglet::quantize
