// mcp-framework loads one tool from each .js file in this folder.
import { toolClass } from "../framework.mjs";
import { searchTypes } from "../lookups.mjs";

export default toolClass(searchTypes);
