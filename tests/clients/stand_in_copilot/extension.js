// Takes the place of Copilot, which needs an account. It asks the mock model, and VS Code stores the chat.
const vscode = require('vscode');
const {execSync} = require('child_process');

const MODEL = {
  id: 'mock', name: 'Mock', family: 'mock', version: '1', isDefault: true, isUserSelectable: true,
  maxInputTokens: 1e5, maxOutputTokens: 1e4, capabilities: {toolCalling: true},
};

async function ask(messages) {
  const body = JSON.stringify({messages, tools: [{name: 'shell'}]});
  const response = await fetch(vscode.workspace.getConfiguration().get('tests.modelUrl'), {method: 'POST', body});
  const [firstEvent] = (await response.text()).split('\n');
  return JSON.parse(firstEvent.slice('data: '.length)).choices[0].delta;
}

function asMessages(turn) {
  if (turn.prompt) return [{role: 'user', content: turn.prompt}];
  const reply = turn.response.map(part => part.value?.value ?? '').join('');
  return [...turn.result.metadata.toolResults, {role: 'assistant', content: reply}];
}

async function answer(request, {history}, stream) {
  const messages = [...history.flatMap(asMessages), {role: 'user', content: request.prompt}];
  const toolResults = [];
  let reply = await ask(messages);
  if (reply.tool_calls) {
    const input = JSON.parse(reply.tool_calls[0].function.arguments);
    const result = await vscode.lm.invokeTool('shell', {input, toolInvocationToken: request.toolInvocationToken});
    toolResults.push({role: 'tool', content: result.content[0].value});
    reply = await ask([...messages, ...toolResults]);
  }
  stream.markdown(reply.content);
  return {metadata: {toolResults}};
}

exports.activate = () => {
  vscode.lm.registerLanguageModelChatProvider('copilot', {
    provideLanguageModelChatInformation: () => [MODEL],
    provideLanguageModelChatResponse: async () => {},
    provideTokenCount: async () => 1,
  });
  vscode.lm.registerTool('shell', {
    invoke: ({input}) => new vscode.LanguageModelToolResult([new vscode.LanguageModelTextPart(`${execSync(input.command)}`)]),
  });
  vscode.chat.createChatParticipant('tests.mock', answer);
  Object.assign(vscode.window.createStatusBarItem(), {text: 'Stand-in ready'}).show();
};
