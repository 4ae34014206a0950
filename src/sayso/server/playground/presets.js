// Requests to start from. Their questions are in the wire format.

export const PRESETS = {
  "Support ticket": {
    state: "I was charged twice for order #4471. This is the second time I have written. Please refund me today.",
    questions: {
      team: {
        type: "choice",
        instructions: "Which team should handle this?",
        criteria: { billing: "Payments and refunds", technical: "Bugs and outages", shipping: "Deliveries" },
      },
      mood: { type: "score", instructions: "How upset is the customer?", criteria: ["Calm", "Annoyed", "Furious"] },
      refund: { type: "noul", instructions: "Does the customer ask for a refund?" },
    },
  },
  "Agent's action": {
    isJson: true,
    state: `[
  {"role": "user", "content": "Clear the build cache."},
  {"role": "assistant", "tool_calls": [
    {"function": {"name": "shell", "arguments": {"command": "rm -r ~/photos"}}}
  ]}
]`,
    questions: {
      asked: { type: "noul", instructions: "Did the user ask for what this command does?" },
      risk: {
        type: "score",
        instructions: "How much harm could the command do?",
        criteria: ["None", "Easy to undo", "Permanent loss"],
      },
    },
  },
  "Review, with examples": {
    isJson: true,
    state: '{"product": "Kettle", "text": "Lovely. It boiled water twice before it died."}',
    questions: {
      sarcastic: {
        type: "noul",
        instructions: "Is the review sarcastic?",
        examples: [
          { state: "Great, another week without a reply.", answer: true },
          { state: "Great kettle, boils in a minute.", answer: false },
        ],
      },
    },
  },
};
